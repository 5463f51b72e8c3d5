"""Importing from PyTorch."""
