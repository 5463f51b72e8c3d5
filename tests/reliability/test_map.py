"""`README.md` names a test for each promise, case, limit and kind of file."""

import re
from pathlib import Path

HERE = Path(__file__).parent
PAGE = (HERE / "README.md").read_text("utf-8")
LINK = re.compile(r'\]\(([^ )]+\.py)(?: "(\w+)")?\)')


def test_each_named_test_exists():
    named = LINK.findall(PAGE)
    missing = [
        (file, name)
        for file, name in named
        if f"def test_{name}{'(' * bool(name)}" not in (HERE / file).read_text("utf-8")
    ]
    assert named and missing == []


def test_each_row_names_a_test():
    tables = re.findall(r"(?m)^\|.*\| Tests \|\n\|-.*\n((?:\|.*\n)+)", PAGE)
    rows = [row for table in tables for row in table.splitlines()]
    assert [row for row in rows if not LINK.search(row)] == []
    assert len(tables[0].splitlines()) == 6
    assert [row.split()[1] for row in tables[1].splitlines()] == [str(n) for n in range(1, 24)]
