"""Measuring: the time of calls, of their launches and steps, and of the host around them."""
