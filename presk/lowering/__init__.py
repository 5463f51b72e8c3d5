"""From PSK-Core to scheduled stages, with no target in them."""
