"""Compression: the widths, integers and scales that change a program's result the least."""
