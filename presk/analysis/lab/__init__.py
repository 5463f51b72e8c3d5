"""Measuring and tuning on this machine."""
