"""Printers of the kernel IR."""
