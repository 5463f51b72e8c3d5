"""An entry as a diagram of nested boxes, counted from its types alone."""
