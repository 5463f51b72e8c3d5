"""A checked program as text: the `elab` dump, and the summary that `presk check` prints."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from presk.data.matching import BATCH
from presk.diag.limits import deep_stack
from presk.diag.text import printable
from presk.language.front import terms
from presk.language.front.blocks import Serving, Training
from presk.language.front.checked import Checked
from presk.language.front.elaborate import declared
from presk.language.front.layout import Layouts
from presk.language.front.program import File, Module, Param, Signature
from presk.language.syntax import tree
from presk.types import DimVar, TensorType, leaves, unflatten


def _text(lines: Iterable[str]) -> str:
    with deep_stack():
        return "".join(f"{printable(line)}\n" for line in lines)


def _one_line(node: tree.Node) -> str:
    return " ".join(node.span.text.split())


def _braces(dims: Iterable[DimVar]) -> str:
    names = " ".join(var.name for var in dims)
    return f"{{{names} : dim}}" if names else ""


def dump_elab(checked: Checked) -> str:
    """Each file's declarations with their meaning, and then the leaves of each instance."""
    files = (line for file in checked.program.files for line in _file(file))
    return _text(files) + _text(_instances(checked))


def _file(file: File) -> Iterator[str]:
    yield f"file {file.source.name}"
    for alias, imported in file.imports.items():
        assert imported
        yield f"  import {imported.source.name} as {alias}"
    for name, value in file.numbers.items():
        yield f"  const {name} = {value}"
    for name in file.dims:
        tables = (" >= ", file.floors), (" <= ", file.bounds)
        yield f"  dim {name}" + ",".join(f"{sign}{x[name][0]}" for sign, x in tables if name in x)
    for name, term in file.aliases.items():
        yield f"  type {name} = {term}"
    for module in file.modules.values():
        yield from _module(module)
    for signature in file.functions.values():
        yield f"  {_signature(signature)}"
    for assertion in declared(file, tree.Assertion):
        yield f"  static assert {_one_line(assertion.claim)}  -- holds"


def _module(module: Module) -> Iterator[str]:
    yield f"  module {module.title}{_braces(module.parameters.values())}"
    for name, param in module.params.items():
        word = "buffer" if param.is_buffer else "param"
        yield f"    {word} {name} : {param.type}  init = {_init(param)}"
    for name, use in module.uses.items():
        yield f"    use {name} : {use.module}"
    for signature in module.functions.values():
        yield f"    {_signature(signature)}"


def _init(param: Param) -> str:
    init = param.init
    fans = zip(("fan_in", "fan_out"), init.fan_lengths(param.type.axes), strict=False)
    parts = [f"{fan} = ({', '.join(map(str, axes))})" for fan, axes in fans if init.fans]
    keyword = "gain = " if init.fans else "std = " * (init.kind == "normal")
    numbers = ", ".join([*parts, *(f"{keyword}{x}" for x in init.arguments)])
    return f"{init.kind}({numbers})" if numbers else init.kind


def _signature(signature: Signature) -> str:
    parameters = ", ".join(
        f"{parameter.name.text} : {parameter.type}"
        + (f" = {_one_line(parameter.default)}" if parameter.default else "")
        for parameter in signature.parameters
    )
    head = f"fn {signature.title.rpartition('.')[2]}{_braces(signature.own.values())}"
    return f"{head}({parameters}) -> {signature.result}" + " uses Rand" * bool(
        signature.syntax.effects
    )


def _instances(checked: Checked) -> Iterator[str]:
    program, layouts = checked.program, Layouts()
    written: list[terms.Term] = [module.itself for module in program.modules()]
    written += [use.module for module in program.modules() for use in module.uses.values()]
    written += [term for signature in program.signatures() for term in signature.terms]
    parts = terms.parts(terms.Tuple(tuple(written)))
    instances = {
        (part.module, str(part)): part for part in parts if isinstance(part, terms.Instance)
    }
    yield "instances"
    for instance in instances.values():
        yield f"  {instance}"
        yield from (f"    {leaf.path} : {leaf.type}" for leaf in leaves(layouts.tree(instance)))


def summary(checked: Checked) -> str:
    """The types of all bodies and `let`s, the regularity and effects, and the blocks."""
    return _text(_summary(checked))


def _summary(checked: Checked) -> Iterator[str]:
    for signature, function in checked.functions.items():
        place = Path(signature.file.source.name).name
        yield f"{place} {signature.title} : {function.type_of(function.body)}"
        yield from (f"    let {let.name} : {function.type_of(let)}" for let in function.lets)
    yield "-- regularity and effects --"
    for file in checked.program.files:
        for module in file.modules.values():
            for name in (*(method.name for method in module.functions.values()), module.init_name):
                yield _classes(checked, name)
        yield from (_classes(checked, function.name) for function in file.functions.values())
    if checked.training:
        yield "-- training --"
        yield from _training(checked.training)
    if checked.serving:
        yield "-- serving --"
        yield from _serving(checked.serving)


def _classes(checked: Checked, name: str) -> str:
    pairs = zip(checked.core[name].params, checked.regularity[name], strict=True)
    classes = ", ".join(f"{param.name} {regularity!s}" for param, regularity in pairs)
    return f"{name} : [{classes}] uses {'Rand' if name in checked.random else 'none'}"


def _training(run: Training) -> Iterator[str]:
    optimizer = run.optimizer
    samples = [
        ty.with_axes(tuple(axis for axis in ty.axes if axis.name != BATCH))
        for leaf in leaves(run.batch_type)
        if isinstance(ty := leaf.type, TensorType)
    ]
    yield f"model : {run.model}"
    yield f"objective : {run.objective}" + " (takes a key)" * run.takes_key
    yield f"batch : {run.batch_type}"
    yield f"sample : {_nested(unflatten(run.batch_type, samples))}"
    fields = optimizer.fields | {"ema": optimizer.ema} if optimizer.ema else optimizer.fields
    stated = (f"{name} = {'none' if x is None else x}" for name, x in fields.items())
    yield f"optimizer : {', '.join([optimizer.name, *stated, *map(str, optimizer.groups)])}"
    if data := run.data:
        stages = {"shuffle(seed": data.shuffle, "batch(B": data.batch, "take(n": data.take}
        piped = "".join(f" |> {stage} = {n})" for stage, n in stages.items() if n is not None)
        yield f'data : stream "{data.path}"{piped}'
    else:
        yield "data : none"
    yield f"epochs : {run.epochs}"
    if saves := run.checkpoint:
        yield f'checkpoint : every {saves.every} steps to "{saves.directory}"'
    else:
        yield "checkpoint : none"
    if run.train is not None:
        yield f"train : {', '.join(run.train)}"
    if run.no_decay:
        yield f"no_decay : {', '.join(run.no_decay)}"
    yield f"dimensions : {', '.join(f'{name} = {n}' for name, n in run.dims) or 'none'}"
    if run.replicas is not None:
        yield f"replicas : {run.replicas} under mpiexec"
    yield from _ignored(run.ignored)


def _nested(sample: object) -> str:
    return f"({', '.join(map(_nested, sample))})" if isinstance(sample, tuple) else str(sample)


def _serving(serving: Serving) -> Iterator[str]:
    yield f"model : {serving.model}"
    yield f"generate : {serving.generate or 'none'}"
    yield f"weights : {serving.weights or 'none'}"
    yield f"cache : kv_cache(axis {serving.cache_axis})"
    if batching := serving.batching:
        waits = "for all" if batching.timeout is None else f"{batching.timeout:g} s"
        yield f"batching : at most {batching.size}, waiting {waits}"
    yield from _ignored(serving.ignored)


def _ignored(fields: Iterable[tuple[str, str]]) -> Iterator[str]:
    return (f"ignored : {name} = {text}" for name, text in fields)
