"""Dead code."""

from presk.core.prune import prune

__all__ = ["prune"]
