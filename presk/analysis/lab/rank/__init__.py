"""Judges the layout model against two days of measurements."""
