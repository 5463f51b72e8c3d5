"""Asserting that something is refused, with which code and for which cause."""

from contextlib import contextmanager

import pytest

from presk.diag import PreskError


@contextmanager
def refused(code, *words):
    """The block raises a `PreskError` with this code, whose text has all these words."""
    with pytest.raises(PreskError) as caught:
        yield
    text = str(caught.value)
    assert caught.value.code == code, text
    assert all(word in text for word in words), text


def assert_fails(result, code, *words):
    """A command ended with this code's exit status and diagnostic, and printed no result."""
    assert result.exit_code == (2 if code is None else 1), result.stderr
    assert all(word in result.stderr for word in (code or "Error", *words)), result.stderr
    assert result.stdout == ""
