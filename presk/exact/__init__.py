"""The reference interpreter: what a program means, in MPFR at any precision."""

from presk.exact.effort import estimate_seconds
from presk.exact.reference import Reference

__all__ = ["Reference", "estimate_seconds"]
