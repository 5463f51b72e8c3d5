"""The document: sections of plain blocks, from which both the Markdown and the page are made."""
