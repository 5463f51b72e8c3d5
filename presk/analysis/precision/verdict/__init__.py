"""Whether rounding explains the numbers that another program got from the same model."""
