"""Importing from ONNX."""
