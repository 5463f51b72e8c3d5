"""A program as readable PyTorch. Writing it needs no PyTorch."""
