"""A tree by its dotted paths, as dicts inside dicts."""


def nested(flat):
    tree = {}
    for path, leaf in flat.items():
        *branches, name = path.split(".")
        inner = tree
        for branch in branches:
            inner = inner.setdefault(branch, {})
        inner[name] = leaf
    return tree
