"""The parts of `presk solve`: the problem, its estimates, and the searches that measure."""
