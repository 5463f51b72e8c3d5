"""Calling an entry: its options, its dimensions, and the checking of what callers pass to it."""
