"""The error of one optimizer step, and the cheapest types within a budget on its update."""
