"""Everyday work, each case as a Presk function and its PyTorch twin. `breadth` times them."""
