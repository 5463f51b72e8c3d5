"""Passes from PSK-Core to PSK-Core: modes, differentiation, pruning, rewriting and fusion."""
