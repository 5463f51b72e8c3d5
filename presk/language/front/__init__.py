"""Elaboration, typing, configuration blocks, effects and lowering to PSK-Core."""

from presk.language.front.checked import Checked, LetType, load, loads

__all__ = ["Checked", "LetType", "load", "loads"]
