"""A checked program, and everything that can be made from it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from presk import front
from presk.api import parameters
from presk.api.function import Function
from presk.call.arrays import Array, objects
from presk.call.compiler import Compiler
from presk.call.dims import check_limits, given_dims, with_given_prefix
from presk.call.numbers import MAX_SEED, naturals_by_name
from presk.call.options import Realize, make_options, training_options
from presk.call.values import Writer
from presk.call.weights import Weights
from presk.compile import Options
from presk.data.files import StrPath
from presk.data.importing import Missing
from presk.data.weight_maps import Names
from presk.diag import Diagnostic, PreskError
from presk.diag.render import as_json, as_text
from presk.front.blocks import Checkpoint
from presk.realize.formats import convert, widen
from presk.realize.plan_file import PlanSpec
from presk.realize.realization import Format
from presk.serve.loop import Request, Server
from presk.train.entries import entry_names, find_entry
from presk.train.plan import Settings
from presk.train.trainer import Trainer
from presk.tune.profile import Profile, with_profile

Dims = Mapping[str, int] | None


def load(path: StrPath, consts: Mapping[str, int] | None = None) -> Program:
    """Check a `.psk` file, with `consts` in place of the constants of those names."""
    return Program(front.load(path, naturals_by_name(consts, "constant", MAX_SEED)))


def loads(text: str, consts: Mapping[str, int] | None = None, base: StrPath = ".") -> Program:
    """Check a program's text. Its imports and data paths start at `base`."""
    if not isinstance(text, str):
        message = f"`loads` takes a program's text, not a `{type(text).__name__}`"
        raise PreskError(None, message, help="`load` takes a path")
    return Program(front.loads(text, naturals_by_name(consts, "constant", MAX_SEED), base))


class Program:
    """An immutable program. Whatever it compiles it keeps, so asking again costs nothing."""

    def __init__(self, checked: front.Checked) -> None:
        self.compiler = Compiler(checked)

    def __repr__(self) -> str:
        return f"<Program {self.checked.source.name}: {', '.join(self.entries)}>"

    @property
    def checked(self) -> front.Checked:
        return self.compiler.checked

    @property
    def entries(self) -> tuple[str, ...]:
        return entry_names(self.checked)

    @property
    def warnings(self) -> list[dict[str, Any]]:
        """The dicts of `presk check --json`."""
        return [as_json(each) for each in self.checked.warnings]

    @property
    def source(self) -> str:
        return self.checked.source.text

    def compile(
        self,
        entry: str,
        dims: Dims = None,
        realize: Realize = "f64",
        backend: str = "native",
        threads: int | None = None,
        plan: PlanSpec | None = None,
        *,
        remat: str = "store",
        opt: bool = False,
        mode: str = "inference",
        profile: Profile | StrPath | None = None,
        **options: Any,
    ) -> Function:
        """An entry as a function on arrays. With `mode="training"`, dropout draws.

        With a machine's `profile`, `opt` chooses among equal programs by their predicted times.
        A `plan`, as a file or its JSON, takes the place of `realize`.
        The other options are `merge=False`, and `bits` for `backend="interp"`.
        """
        chosen = make_options(
            realize=realize,
            backend=backend,
            threads=threads,
            plan=plan,
            remat=remat,
            opt=opt,
            mode=mode,
            **options,
        )
        chosen = with_profile(chosen, profile, given_dims(dims), _warn)
        return self._function(entry, dims, chosen, _float64 if backend == "interp" else widen)

    def exact(
        self, entry: str, dims: Dims = None, bits: int = 256, mp: bool = False, **options: Any
    ) -> Function:
        """An entry on the reference. Reals come back as float64, or with `mp` as `mpmath.mpf`."""
        chosen = make_options(backend="interp", bits=bits, **options)
        return self._function(entry, dims, chosen, _mpmath if mp else _float64)

    def init(self, module: str, dims: Dims = None, seed: int = 0) -> dict[str, Array]:
        """The parameters that training starts from."""
        return parameters.initial(self.checked.tree(module), dims, seed)

    def read_params(
        self,
        module: str,
        source: Weights,
        dims: Dims = None,
        names: Names = None,
        missing: Missing = "error",
    ) -> dict[str, Array]:
        """Parameters from a `.psk.d` file, a mapping, or any source of `presk data import`.

        `names` is a weight map, or the path of one. With `missing="init"`, the leaves that the
        source lacks are initialised, and named in a warning.
        """
        return parameters.read(self.checked.tree(module), source, dims, names, missing, _warn)

    def write_params(
        self,
        module: str,
        params: Mapping[str, Any],
        path: StrPath,
        dims: Dims = None,
        names: Names = None,
    ) -> None:
        """Write parameters as `.psk.d`, or as `.safetensors` under the inverse of `names`."""
        parameters.write(self.checked.tree(module), params, path, dims, names, _warn)

    def trainer(
        self,
        steps: int | None = None,
        params: Weights | None = None,
        data: Any = None,
        seed: int = 0,
        ckpt: StrPath | None = None,
        resume: StrPath | None = None,
        **options: Any,
    ) -> Trainer:
        """An iterator over the steps of training. It writes files only under `ckpt`.

        The options are those of `compile`, and these, which override the program's blocks:
        `objective`, `dims`, `valid`, `eval_every`, `batch`, `epochs`, `shuffle`, `optimizer`,
        `train` and `no_decay`. `replicas` cuts each batch into shards, and `adamw` is the
        update's form.
        """
        block = self.checked.training
        every = block.checkpoint.every if block and block.checkpoint else 0
        checkpoint = None if ckpt is None else Checkpoint(every, Path(os.fspath(ckpt)))
        given = {"steps": steps, "params": params, "data": data, "seed": seed, "resume": resume}
        settings = Settings(**given, checkpoint=checkpoint, **_take(options, Settings))
        profile, dims = options.pop("profile", None), given_dims(settings.dims)
        chosen = with_profile(training_options(**options), profile, dims, _warn)
        trainer = Trainer(self.compiler, settings, chosen, _warn)
        _warn_of(trainer.gradient.pipeline.warnings)
        return trainer

    def generate(
        self,
        params: Weights,
        prompt: Any,
        tokens: int = 16,
        temperature: float | None = None,
        seed: int = 0,
        **options: Any,
    ) -> list[int]:
        """The tokens that follow the prompt. The options are `entry`, `dims` and `compile`'s."""
        given = {"prompt": prompt, "tokens": tokens, "temperature": temperature, "seed": seed}
        request = Request(weights=params, **given, **_take(options, Request))
        profile, dims = options.pop("profile", None), given_dims(request.dims)
        chosen = with_profile(make_options(**options), profile, dims, _warn)
        return Server(self.compiler, request, chosen, _warn).run().generated

    def _function(self, name: str, dims: Dims, options: Options, write_real: Writer) -> Function:
        core, entry = find_entry(self.checked, str(name), options)
        given = given_dims(dims)
        entry = with_given_prefix(entry, given)
        check_limits(entry, given)
        function = Function(self, core, entry, options, given, write_real)
        if not entry.is_open:
            # Whatever is wrong with the options shows here, and not at the first call.
            _ = function.compiled(entry).executable
            _warn_of(function.pipeline.warnings)
        return function


def _take(options: dict[str, Any], record: type[Settings | Request]) -> dict[str, Any]:
    """Remove and return the options that are fields of the record."""
    return {
        field.name: options.pop(field.name) for field in fields(record) if field.name in options
    }


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def _warn_of(found: Iterable[Diagnostic]) -> None:
    for each in found:
        _warn(as_text(each))


def _float64(value: Array) -> Array:
    return convert(value, Format.F64)


def _mpmath(value: Array) -> Array:
    """Exactly, whatever mpmath's working precision is."""
    import mpmath

    def one(x: Any) -> Any:
        if not x.is_finite():
            return mpmath.mpf(float(x))
        mantissa, exponent = map(int, x.as_mantissa_exp())
        return mpmath.mpf((mantissa, exponent), prec=max(mantissa.bit_length(), 1))

    return objects(one, value)
