"""The kernel interpreter, on NumPy."""
