"""Presk: neural networks as mathematics over the reals, compiled to reproducible native code."""

__version__ = "0.1.0"
