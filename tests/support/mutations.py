"""Seeded damage to a JSON value or to bytes, for the property tests of readers."""

import copy

ODD = [None, True, -1, 0, 1, 2, 3, 8, 1.5, 2**48, 2**63, 10**40, 1e308, "", "x", "\ud800", "a\0b"]
ODD += [[], [0], [1, 1], [[]], {}, {"": None}]


def _places(value):
    """Each container inside the value, with each of its keys."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    return [place for key in keys for place in [(value, key), *_places(value[key])]]


def altered_value(rng, value, words=()):
    """A copy with one or two members replaced, renamed or dropped. `words` are likely values."""
    value = copy.deepcopy(value)
    for _ in range(rng.choice([1, 1, 2])):
        if not (places := _places(value)):
            break
        container, key = rng.choice(places)
        new = copy.deepcopy(rng.choice(words if words and rng.random() < 0.5 else ODD))
        if rng.random() < 0.7:
            container[key] = new
            continue
        old = container.pop(key)
        if isinstance(container, dict) and isinstance(new, str):
            container[new] = old
    return value


def altered_bytes(rng, data):
    """Cut, or with a byte replaced, inserted or dropped."""
    at, byte = rng.randrange(len(data)), bytes([rng.randrange(256)])
    head = data[:at]
    return rng.choice(
        [head, head + byte + data[at + 1 :], head + byte + data[at:], head + data[at + 1 :]]
    )
