"""How long the seeded property tests run."""

import os


def examples(usual):
    """The number of examples to try: the usual one, times `PRESK_FUZZ`."""
    return usual * int(os.environ.get("PRESK_FUZZ", "1"))
