"""Realizations: the machine type of each stored value, and the storage formats."""
