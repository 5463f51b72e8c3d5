"""How far a realized result is from the exact one, why, and the cheapest types within a budget."""
