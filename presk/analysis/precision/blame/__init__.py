"""The parts of blame: the realized values, the culprits among them, and their cures."""
