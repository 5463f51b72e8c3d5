"""NVIDIA's compiler's word on the kernels that the simulator has run."""

import re

from presk.backends.cuda import modules
from presk.backends.cuda.source import module_text

ARITHMETIC = re.compile(r"(?m)^\s*(?:@\S+\s+)?([a-z0-9]+)((?:\.\w+)*\.f(?:32|64))\s")
# Without `.rn` the assembler may contract a sum or a product.
ROUNDED = {"add", "sub", "mul", "fma", "mad", "div", "rcp", "sqrt"}
ATOMIC = {"atom", "red"}
DIGEST, WORD = re.compile(r"_[0-9a-f]{16}\b"), re.compile(r"\b[A-Za-z_]\w*[A-Za-z]\b")


def loose(ptx):
    """The instructions whose bits IEEE 754 does not fix."""
    return {
        name + rest
        for name, rest in ARITHMETIC.findall(ptx)
        if re.search(r"\.(approx|ftz|full)", rest)
        or (name in ROUNDED and ".rn" not in rest)
        or name in ATOMIC
    }


class Audit:
    """g++ accepts what NVRTC may not. Building all the kernels would take many minutes, so it takes
    each that has a new word: a function of the headers, an intrinsic or a statement."""

    def __init__(self):
        self._texts, self._words = set(), set()

    def check(self, texts):
        chosen = []
        for text in sorted(texts - self._texts, key=len):
            words = {(word, "double" in text) for word in WORD.findall(DIGEST.sub("", text))}
            chosen += [text] * (not words <= self._words)
            self._words |= words
        self._texts |= texts
        if chosen:
            assert not loose(modules.build(module_text(chosen), 80).ptx)
