"""The Language Server Protocol around `presk.api.editor`."""
