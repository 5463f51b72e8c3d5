"""Compressed weights: matrices of small integers with scales, as they rest in a file."""

from presk.data.compressed.leaf import Axes, Compressed, expanded
from presk.data.compressed.matrix import Matrix, Scheme, rotated

__all__ = ["Axes", "Compressed", "Matrix", "Scheme", "expanded", "rotated"]
