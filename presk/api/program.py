"""A checked program, and everything that can be made from it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

from presk.api.function import Function
from presk.api.options import KEYWORDS, Dims, compiler_options
from presk.backends.memory import widening
from presk.data.dataset import Dataset
from presk.data.files import StrPath
from presk.data.reals import convert
from presk.diag import Code, Diagnostic, PreskError
from presk.diag.render import as_json
from presk.diag.spelling import option
from presk.diag.warning import warn
from presk.language import front
from presk.language.front.blocks import Checkpoint, Serving, Training
from presk.running.call.arrays import Array, objects
from presk.running.call.compiler import Compiler
from presk.running.call.dims import (
    check_known,
    check_limits,
    dimensions_of,
    given_dims,
    with_given_prefix,
)
from presk.running.call.numbers import (
    constants_by_name,
    natural,
    seed_of,
)
from presk.running.call.options import Realize
from presk.running.call.settings import check_keywords, name_of, path_of, switch
from presk.running.call.values import Writer
from presk.running.call.weights import Weights
from presk.running.invocation import Invocation, Selection, invocation
from presk.running.pipeline import Options
from presk.running.train.entries import entry_names, find_entry
from presk.running.train.optimizer import FIELDS as OPTIMIZER_FIELDS
from presk.types import TreeType
from presk.types.formats import Format

# Training, serving and writing weights are imported by their methods, so that a call starts sooner.
if TYPE_CHECKING:
    from presk.analysis.lab.tune.profile import Profile
    from presk.backends.cpu.layout.plan_file import PlanSpec
    from presk.data.importing import Missing
    from presk.data.weight_maps import Names
    from presk.running.serve.session import Session
    from presk.running.train.plan import Patterns
    from presk.running.train.trainer import Trainer


def load(
    path: StrPath,
    consts: Mapping[str, float] | None = None,
    *,
    unroll_stack: bool = False,
    match_data: bool = True,
) -> Program:
    """Check a `.psk` file, with `consts` in place of the constants of those names.

    `unroll_stack` lowers each stack to calls, and not to a fold. Without `match_data`, the data
    file of a `training run` is not looked at.
    """
    checked = front.load(
        path_of(path, "`path`"),
        constants_by_name(consts),
        unroll_stack=switch(unroll_stack, "`unroll_stack`"),
        match_data=switch(match_data, "`match_data`"),
    )
    return Program(checked)


def loads(
    text: str,
    consts: Mapping[str, float] | None = None,
    base: StrPath = ".",
    *,
    name: str = "<text>",
    imports: Mapping[str, str] | None = None,
) -> Program:
    """Check a program's text, which messages call `name`.

    Its imports and data paths start at `base`. `imports` has the texts of those that are no files.
    """
    texts = {} if imports is None else imports
    if not isinstance(texts, Mapping) or not all(isinstance(x, str) for x in texts.values()):
        raise PreskError(None, "`imports` is a dict from files' names to their texts")
    if not isinstance(text, str):
        message = f"`loads` takes a program's text, not a `{type(text).__name__}`"
        raise PreskError(None, message, help="`load` takes a path")
    constants = constants_by_name(consts)
    folder = (base or ".") if isinstance(base, str) else base
    folder, name = path_of(folder, "`base`"), name_of(name, "`name`")
    return Program(front.loads(text, constants, folder, name=name, virtual=texts))


class Program:
    """An immutable program. Whatever it compiles it keeps, so asking again costs nothing."""

    def __init__(self, checked: front.Checked, folder: Path | None = None) -> None:
        self.compiler = Compiler(checked)
        # Where its tokenizer and its chat template are.
        self.folder = folder or Path(checked.base)

    def __reduce__(self) -> tuple[type[Program], tuple[front.Checked, Path]]:
        """Without what it has compiled, so that a pool of processes can take it."""
        return Program, (self.checked, self.folder)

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
        return [as_json(warning) for warning in self.checked.warnings]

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
        remat: str = "store",
        opt: bool = False,
        *,
        mode: str = "inference",
        profile: Profile | StrPath | None = None,
        **options: Any,
    ) -> Function:
        """An entry as a function on arrays. With `mode="training"`, dropout draws.

        With a machine's `profile`, `opt` chooses among equal programs by their predicted times.
        A `plan`, as a file or its JSON, takes the place of `realize`.
        The other options are `device`, `merge=False`, and `bits` for `backend="interp"`.
        """
        check_keywords("compile", options, (*KEYWORDS, "entry", "dims", "mode"))
        options |= {"realize": realize, "backend": backend, "threads": threads, "plan": plan}
        options |= {"remat": remat, "opt": opt, "mode": mode, "profile": profile}
        resolved = compiler_options(options, dims)
        return self._function(
            entry, dims, resolved, _float64 if resolved.device.is_exact else widening()
        )

    def exact(
        self, entry: str, dims: Dims = None, bits: int = 256, mp: bool = False, **options: Any
    ) -> Function:
        """An entry on the reference. Reals come back as float64, or with `mp` as `mpmath.mpf`."""
        check_keywords("exact", options, ("mode", "realize", "remat", "opt", "profile"))
        resolved = compiler_options(options | {"backend": "interp", "bits": bits}, dims)
        return self._function(entry, dims, resolved, _mpmath if switch(mp, "`mp`") else _float64)

    def invocation(
        self,
        entry: str,
        dims: Dims = None,
        *,
        seed: int = 0,
        weights: StrPath | None = None,
        data: StrPath | None = None,
        samples: int | None = None,
        first: int | None = None,
        **options: Any,
    ) -> Invocation:
        """One call, as a command sets it up. The options are those of `compile`.

        The first argument is read from `weights`, the last is `samples` samples of `data` from
        `first` on, and all others are synthesized from `seed`.
        """
        check_keywords("invocation", options, [*_keywords(self.invocation), "mode"])
        selection = None
        if data is not None:
            count = None if samples is None else natural(samples, option("samples"), least=1)
            start = 0 if first is None else natural(first, option("first"))
            selection = Selection(Dataset(path_of(data, option("data"))), start, count)
        elif samples is not None or first is not None:
            choosers = f"{option('samples')} and {option('first')}"
            raise PreskError(None, f"{choosers} choose among the samples of {option('data')}")
        return invocation(
            self.checked,
            name_of(entry, option("entry")),
            compiler_options(options, dims),
            given_dims(dims),
            seed_of(seed),
            None if weights is None else path_of(weights, option("weights")),
            selection,
        )

    def init(self, module: str, dims: Dims = None, seed: int = 0) -> dict[str, Array]:
        """The parameters that training starts from."""
        from presk.api import parameters

        return parameters.initial(self._tree(module, dims), dims, seed)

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
        from presk.api import parameters

        return parameters.read(self._tree(module, dims), source, dims, names, missing, warn)

    def write_params(
        self,
        module: str,
        params: Mapping[str, Any],
        path: StrPath,
        dims: Dims = None,
        names: Names = None,
    ) -> None:
        """Write parameters as `.psk.d`, or as `.safetensors` under the inverse of `names`."""
        from presk.api import parameters

        parameters.write(self._tree(module, dims), params, path, dims, names, warn)

    def trainer(
        self,
        steps: int | None = None,
        params: Weights | None = None,
        data: Any = None,
        seed: int = 0,
        ckpt: StrPath | None = None,
        resume: StrPath | None = None,
        *,
        objective: str | None = None,
        dims: Dims = None,
        valid: Any = None,
        eval_every: int | None = None,
        batch: int | None = None,
        epochs: int | None = None,
        shuffle: int | bool | None = None,
        optimizer: Mapping[str, Any] | None = None,
        groups: Mapping[str, Mapping[str, Any]] | None = None,
        ema: float | bool | None = None,
        train: Patterns | None = None,
        no_decay: Patterns | None = None,
        adamw: str = "direct",
        replicas: int | None = None,
        log: StrPath | None = None,
        loss_scale: float | bool | None = None,
        loss_scale_every: int | None = None,
        **options: Any,
    ) -> Trainer:
        """An iterator over the steps of training. It writes files only at `ckpt` and `log`.

        A setting that is `None` is left to the program's blocks. `replicas` cuts each batch into
        shards, and `adamw` is the form of AdamW's update. `loss_scale` is the first scale of the
        loss, which doubles after `loss_scale_every` good steps. The options are those of `compile`.
        """
        from presk.running.train.plan import Settings
        from presk.running.train.trainer import Trainer

        for name in options.keys() & OPTIMIZER_FIELDS:
            raise TypeError(f'trainer() takes `{name}` in a dict: `optimizer={{"{name}": …}}`')
        check_keywords("trainer", options, _keywords(self.trainer))
        block = self.checked.training
        every = block.checkpoint.every if block and block.checkpoint else 0
        settings = Settings(
            steps=steps,
            params=params,
            data=data,
            seed=seed,
            checkpoint=None if ckpt is None else Checkpoint(every, Path(path_of(ckpt, "`ckpt`"))),
            resume=resume,
            objective=objective,
            dims=dims,
            valid=valid,
            eval_every=eval_every,
            batch=batch,
            epochs=epochs,
            shuffle=shuffle,
            optimizer=optimizer,
            groups=groups,
            ema=ema,
            train=train,
            no_decay=no_decay,
            adamw=adamw,
            replicas=replicas,
            log=log,
            loss_scale=loss_scale,
            loss_scale_every=loss_scale_every,
        )
        resolved = compiler_options(options, dims, training=True)
        trainer = Trainer(self.compiler, settings, resolved, warn)
        warn(*self.idle_settings(self.checked.training), *trainer.gradient.pipeline.warnings)
        return trainer

    def generate(
        self,
        params: Weights,
        prompt: Any,
        tokens: int = 16,
        temperature: float | None = None,
        seed: int | Sequence[int] = 0,
        *,
        top_k: int | None = None,
        top_p: float = 1,
        repetition_penalty: float = 1,
        beams: int = 1,
        length_penalty: float = 1,
        start: Sequence[int] | None = None,
        entry: str | None = None,
        dims: Dims = None,
        stop: int | Iterable[int] | None = None,
        cache: bool = True,
        **options: Any,
    ) -> list[Any]:
        """The tokens that follow the prompt, or such a list for each of several prompts.

        They end with one in `stop` or in the block's `stop`. With `stop=[]` no token ends them.
        An encoder reads the prompt, and its decoder begins with `start`. The options are
        `compile`'s.
        """
        from presk.api import generating

        check_keywords("generate", options, _keywords(self.generate))
        settings = {"tokens": tokens, "temperature": temperature, "seed": seed, "stop": stop}
        settings |= {"top_k": top_k, "top_p": top_p, "repetition_penalty": repetition_penalty}
        settings |= {"beams": beams, "length_penalty": length_penalty, "start": start}
        where = {"entry": entry, "dims": dims, "cache": cache}
        return generating.generate(self, params, prompt, settings | where | options)

    def stream(
        self, params: Weights, prompt: Any, tokens: int = 16, **keywords: Any
    ) -> Iterator[int]:
        """The tokens of `generate` for one prompt, each as soon as it is made."""
        from presk.api import generating

        return generating.stream(self, params, prompt, keywords | {"tokens": tokens})

    def session(self, params: Weights, prompt: Any, **keywords: Any) -> Session:
        """A text to continue step by step, and to fork. The keywords are those of `generate`."""
        from presk.api import generating

        return generating.session(self, params, prompt, keywords)

    def chat(
        self,
        params: Weights,
        messages: str | Sequence[Mapping[str, Any]],
        tokens: int | None = None,
        *,
        stream: bool = False,
        tokenizer: StrPath | None = None,
        variables: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> Any:
        """The assistant's reply, or with `stream` an iterator over its pieces.

        A message has a `role` and a `content`. The model's template, which also sees the
        `variables`, lies beside the `tokenizer`. The keywords are those of `generate`.
        """
        from presk.api import generating

        keywords |= {"tokens": tokens}
        pieces = generating.chat(self, params, messages, tokenizer, variables, keywords)
        return pieces if switch(stream, "`stream`") else "".join(pieces)

    def export(self, out: StrPath, target: str = "c", **keywords: Any) -> str:
        """Write the directory that `presk export` writes, and give its summary.

        The keywords are that command's flags, such as `train=True` for a program that trains.
        """
        from presk.api.exporting import export

        return export(self, out, target, **keywords)

    def idle_settings(self, block: Training | Serving | None) -> list[Diagnostic]:
        if block is None or block.span is None:
            return []
        inside = range(block.span.start, block.span.end)
        idle = (warning for warning in self.checked.warnings if warning.code is Code.W0007)
        return [warning for warning in idle if warning.labels[0].span.start in inside]

    def _tree(self, module: str, dims: Dims) -> TreeType:
        """`dims` may be a whole entry's, but a constant among them would be passed over."""
        tree = self.checked.tree(name_of(module, "`module`"))
        files = self.checked.program.files
        constants = {name for file in files for name in file.constants}
        constants -= {name for file in files for name in file.dims}
        own = dimensions_of(tree)
        check_known([name for name in given_dims(dims) if name in constants], own, f"`{tree}`")
        return tree

    def _function(self, name: str, dims: Dims, options: Options, write_real: Writer) -> Function:
        core, entry = find_entry(self.checked, name_of(name, "`entry`"), options)
        sizes = given_dims(dims)
        entry = with_given_prefix(entry, sizes)
        check_limits(entry, sizes)
        function = Function(self, core, entry, options, sizes, write_real)
        if not entry.is_open:
            # Whatever is wrong with the options shows here, and not at the first call.
            _ = function.compiled(entry).executable
            warn(*function.pipeline.warnings)
        return function


def checked_of(program: object) -> front.Checked:
    if not isinstance(program, Program):
        message = f"`program` is what `presk.load` returns, not a `{type(program).__name__}`"
        raise PreskError(None, message)
    return program.checked


def _keywords(method: Callable[..., Any]) -> list[str]:
    """Those of a method that also takes the options of `compile`."""
    return [*(name for name in signature(method).parameters if name != "options"), *KEYWORDS]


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
