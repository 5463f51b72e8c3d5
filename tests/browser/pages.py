"""The offline page of the GPT's gradient, which the fixtures `found` and `address` share."""

from presk.api.explanation import offline_page
from tests.support.models import EXAMPLES

GPT = EXAMPLES / "gpt.psk"
DIMS = {"B": 2, "T": 8}


def line_of(text):
    lines = GPT.read_text("utf-8").split("\n")
    return next(number for number, line in enumerate(lines, 1) if text in line)


SOFTMAX = line_of("let shares")


def saved(found, folder):
    (folder / "explain.html").write_text(offline_page(found), "utf-8")
    return (folder / "explain.html").as_uri()
