"""Layouts: the loops of a nest, as checked rewrites that change its time and never a bit."""
