"""Runs random programs on every executor, and says where they disagree.

The kernel interpreter runs a long program merged, unmerged and, if it has a gradient, recomputing.
Compiling takes most of the time, so the seed picks one of those forms and one compiler for the
native runs, unless the trial is thorough. The many short programs share out the forms and the
numbers of threads too, and are built with less optimisation.
"""

import copy
import os
import random
import traceback
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from unittest import mock

from cython_kernels.host import VARIANTS
from presk.backends.cpu import blocking, cache, toolchain
from presk.backends.cpu.limits import CHOICES
from presk.backends.cpu.native import Native, kernels_of, text_of
from presk.backends.devices import NativeDevice
from presk.backends.machine import Machine
from presk.backends.numpy.interpreted import Interpreted
from presk.types import flatten
from presk.types.formats import Format
from tests.support.bits import same_bits
from tests.support.random_programs.case import case_of
from tests.support.random_programs.closeness import assert_close, assert_gradient, is_chaotic
from tests.support.random_programs.exported import exported_together
from tests.support.random_programs.program import is_long

THREADS = (1, 2, 3, 7)
FORMS = {"merged": {}, "unmerged": {"merge": False}, "recomputing": {"remat": "recompute"}}
# With these, even a small launch is cut into blocks, packed and shared among threads.
TINY_BLOCKS = {
    "PARALLEL_EFFORT": 0,
    "PRODUCT_ROWS": 6,
    "MASKED_ROWS": 6,
    "FEWEST_ROWS": 2,
    "CHOICES": replace(CHOICES, merged_elements=8, lone_elements=8, turned_rows=8),
}


@dataclass(frozen=True)
class Compiler:
    isa: str
    clang: bool = False
    flags: str = ""

    def chosen(self):
        flags = f"{os.environ.get('PRESK_CFLAGS', '')} {self.flags}"
        return mock.patch.dict(os.environ, PRESK_ISA=self.isa, PRESK_CFLAGS=flags)


COMPILERS = (*map(Compiler, VARIANTS), Compiler(VARIANTS[0], clang=True))
QUICK = Compiler(VARIANTS[0], flags="-O1")


class Trial:
    def __init__(self, seed, thorough=False, case=None):
        self.case = case or case_of(seed)
        rng, long = random.Random(f"trial {seed}"), is_long(seed) or thorough
        others = ["unmerged"] + ["recomputing"] * ("grad(" in self.case.program.text)
        forms = ["merged", *(others if long else [rng.choice(others)] * (rng.random() < 0.3))]
        self.hosts = {form: self._host(**FORMS[form]) for form in forms}
        form = "merged" if rng.random() < 0.6 else rng.choice(forms)
        compiler = COMPILERS[0] if rng.random() < 0.5 else rng.choice(COMPILERS)
        self.builds = [(form, compiler if long else QUICK)]
        self.threads = THREADS if long else [rng.choice(THREADS)]
        self.rewrites = thorough or rng.random() < (0.3 if long else 0.1)
        if thorough:
            self.builds = [(form, compiler) for form in forms for compiler in COMPILERS]

    def _host(self, **options):
        return self.case.pipeline("kernel", **options).host(self.case.dims)

    def _leaves(self, result):
        return flatten(self.case.entry.result, result)

    def _run(self, runner):
        case = self.case
        machine = Machine(NativeDevice(), case.entry, case.realization, lambda dims: runner)
        return self._leaves(machine(case.args, case.dims))

    @cached_property
    def expected(self):
        return self._run(Interpreted(self.hosts["merged"]))

    def _assert_same(self, runner, what):
        pairs = zip(self.expected, self._run(runner), strict=True)
        differing = [k for k, pair in enumerate(pairs) if not same_bits(*pair)]
        assert not differing, f"{what}: the leaves {differing} have other bits"

    def check_meaning(self, halvings=3):
        """Arguments on which the program is chaotic decide nothing, so smaller ones are tried."""
        exact = self._leaves(self.case.run(bits=192))
        try:
            self._check_meaning(exact)
        except AssertionError:
            if not halvings or not is_chaotic(self.case, exact):
                raise
            calmer = copy.copy(self)
            calmer.case = self.case.halved()
            calmer.expected = calmer._run(Interpreted(self.hosts["merged"]))
            calmer.check_meaning(halvings - 1)

    def _check_meaning(self, exact):
        """In f64, which no wrong result passes, and as realized unless a result can jump."""
        case, realization = self.case, self.case.realization
        wide = replace(realization, default=Format.F64, functions={}, storage={})
        actual = (
            self.expected
            if wide == realization
            else self._leaves(case.run("kernel", realization=wide))
        )
        assert_close(case, exact, actual, wide)
        if self.rewrites:
            rewritten = self._leaves(case.run("kernel", realization=wide, opt=True))
            assert_close(case, exact, rewritten, wide)
        if not case.program.jumps:
            assert_close(case, exact, self.expected, realization)
        if case.program.wrt is not None:
            if realization.params or realization.quant:
                exact = self._leaves(
                    case.run(bits=192, realization=replace(wide, params={}, quant={}))
                )
            assert_gradient(case, exact)

    def check_forms(self):
        for form, host in self.hosts.items():
            if form != "merged":
                self._assert_same(Interpreted(host), f"{form} on the kernel interpreter")

    def check_native(self):
        for form, compiler in self.builds:
            with compiler.chosen():
                native = Native(self.hosts[form], 1, clang=compiler.clang)
            for native.threads in self.threads:
                what = f"{form}, {compiler}, {native.threads} threads"
                self._assert_same(native, what)
                with mock.patch.multiple(blocking, **TINY_BLOCKS):
                    self._assert_same(native, f"{what}, in tiny blocks")

    def check_exported(self, runner):
        self._assert_same(runner, "the C export")

    def check(self):
        self.check_meaning()
        self.check_forms()
        self.check_native()


def build_together(trials):
    """One module for each compiler, which costs far less than one for each program."""
    texts = defaultdict(list)
    for trial in trials:
        for form, compiler in trial.builds:
            texts[compiler] += map(text_of, kernels_of(trial.hosts[form]))
    for compiler, each in texts.items():
        with compiler.chosen():
            cache.addresses(toolchain.toolchain(clang=compiler.clang), each)


def failures(seeds, thorough=False):
    """What went wrong, by seed."""
    trials, found = {}, {}
    for seed in seeds:
        try:
            trials[seed] = Trial(seed, thorough)
        except Exception:
            found[seed] = traceback.format_exc()
    build_together(trials.values())
    in_c = exported_together(trials, TINY_BLOCKS)
    for seed, trial in trials.items():
        try:
            trial.check()
            trial.check_exported(in_c[seed])
        except Exception:
            found[seed] = traceback.format_exc()
    return found
