"""Programs as mathematics, in source order and never simplified."""
