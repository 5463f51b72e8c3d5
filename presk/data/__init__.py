"""Data files, weight import, and the keys that every random value comes from."""
