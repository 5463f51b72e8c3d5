"""Elaboration, typing, configuration blocks, effects and lowering to PSK-Core."""
