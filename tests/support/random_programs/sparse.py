"""Steps that draw noise."""

from tests.support.random_programs.shapes import fixed


def noise(body, x):
    if body.chance(0.3):
        count = fixed(body.pick([1, 2, 7]))
        drawn = f"real(randint({body.key()}, {count}, like = {x})) / {count}"
    else:
        drawn = f"{body.pick(['normal', 'uniform'])}({body.key()}, like = {x})"
    return body.let(f"{x} {body.pick('+*')} {drawn}", x.shape, 2 * x.size + 1)
