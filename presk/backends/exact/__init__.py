"""The reference interpreter: what a program means, in MPFR at any precision."""

from presk.backends.exact.effort import estimate_seconds
from presk.backends.exact.reference import Reference

__all__ = ["Reference", "estimate_seconds"]
