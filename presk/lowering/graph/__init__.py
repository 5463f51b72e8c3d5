"""The graph of an entry, which fixes every bit of its result."""
