"""Serving: a loop around the program's generation function, one token a call."""
