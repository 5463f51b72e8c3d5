"""What users' code can depend on, as facts under the name of each function, flag or output.

A later release must keep every frozen fact, and may add others. The exception is a fact that
starts with `needs`: that one may go, but none may be added.
"""

import dataclasses
import enum
import importlib
import inspect
import json
import re
import sys
from pathlib import Path

import click

HERE = Path(__file__).parent
MANUAL = HERE.parents[1] / "docs"
# The public names outside `presk.__all__` and `workbench.__all__`.
MODULES = {
    "presk.api.balance": "balance",
    "presk.api.battery": "Meta Peer as_line read_results run_battery usable_cores",
    "presk.api.benchmarks": "bench host_profile timing",
    "presk.api.cache": "clear usage",
    "presk.api.checking": "check",
    "presk.api.compressing": "Sample",
    "presk.api.data": "chars diff encode info lm_windows pack "
    "export_json export_weights import_weights",
    "presk.api.doctor": "examine",
    "presk.api.editor": "analyze formatted",
    "presk.api.errors": "dequantized errors tradeoff",
    "presk.api.evaluation": "evaluate",
    "presk.api.examples": "copy",
    "presk.api.explanation": "explain explain_call",
    "presk.api.formats": "formats ranges",
    "presk.api.formatting": "format_file",
    "presk.api.importing_onnx": "import_onnx",
    "presk.api.memory": "of_call of_serving of_step survey",
    "presk.api.precision": "calibrate check check_call quantize solve solve_call",
    "presk.api.published": "pull",
    "presk.api.ranking": "as_markdown rank",
    "presk.api.refitting": "compare_forms refit",
    "presk.api.serving": "service",
    "presk.api.stages": "dump",
    "presk.api.step_precision": "calibrate_step solve_step",
    "presk.api.training": "train",
    "presk.api.tuning": "autotune calibrate_layouts calibrate_roofline plan reprice",
    "presk.api.verdict": "recording verdict",
    "presk.data.keys": "child normal seed_key shuffled split uniform",
}
# The compiler's own forms can be reached, as by `fn.pipeline`, but what is in them may change.
# The formats are no such form: solutions are given in them.
INTERNAL = re.compile(
    r"presk\.(core|language\.(front|syntax)|lowering\.(graph|schedule)|running\.pipeline"
    r"|backends(?!\.cpu\.layout\.(decisions|plan))|types(?!\.formats))\b"
)
# The manual uses these words for other things.
HOMONYMS = {
    "presk.Function": {"check", "compiled", "core", "entry", "signature"},
    "presk.PreskError": {"of"},
    "presk.Program": {"checked", "compiler"},
    "presk.Trainer": {"compiler", "plan", "watch"},
}
PROTOCOLS = ("__call__", "__getitem__", "__iter__", "__len__", "__next__")


def frozen(name):
    return json.loads((HERE / "frozen" / f"{name}.json").read_text("utf-8"))


def breaks(old, new):
    """Each way in which code that was written against `old` fails with `new`."""
    found = []
    for name, facts in old.items():
        if name not in new:
            found.append(f"{name} is gone")
            continue
        found += [f"{name} no longer {x}" for x in facts if x not in new[name] and not _needs(x)]
        found += [f"{name} now {x}" for x in new[name] if x not in facts and _needs(x)]
    return found


def extended(old, new):
    """`old` with what `new` adds. Nothing is removed or changed."""
    added = {name: [x for x in new.get(name, ()) if not _needs(x)] for name in old}
    return new | {name: list(dict.fromkeys([*facts, *added[name]])) for name, facts in old.items()}


def _needs(fact):
    return fact.startswith("needs")


def commands(group=None, above=()):
    if group is None:
        from presk.cli.main import main as group
    yield " ".join(above), group
    if isinstance(group, click.Group):
        context = click.Context(group)
        for name in group.list_commands(context):
            yield from commands(group.get_command(context, name), (*above, name))


def flags(group=None):
    found = {}
    for name, command in commands(group):
        name = f"presk {name}".strip()
        arguments = [x for x in command.params if isinstance(x, click.Argument)]
        options = [x for x in command.params if x not in arguments]
        spelt = [(f"(argument {k})", x) for k, x in enumerate(arguments, 1)]
        spelt += [(word, x) for x in options for word in (*x.opts, *x.secondary_opts)]
        # Another spelling of a required flag is no new requirement.
        needed = {x: word for word, x in sorted(spelt, key=lambda x: len(x[0])) if x.required}
        found[name] = [f"needs {word}" for word in needed.values()]
        found |= {f"{name} {word}": _flag_facts(x) for word, x in spelt}
    return found


def _flag_facts(parameter):
    told = parameter.to_info_dict()
    facts = ["is a switch" if told.get("is_flag") else f"takes {told['nargs']} value"]
    facts += ["repeats"] * told["multiple"]
    facts += [f"accepts {choice}" for choice in told["type"].get("choices", ())]
    if not parameter.required and not callable(told["default"]):
        facts.append(f"defaults to {told['default']!r}")
    # A default that is filled in later shows only in the help.
    text = f"{told.get('help')} [default: {getattr(parameter, 'show_default', None)}]"
    stated = re.findall(r"\[default: (?!None|True|False)([\w.+-]+)\]", text)
    facts += [f"defaults to {value} by its help" for value in stated]
    return facts


def signature_facts(function):
    facts = []
    given = [x for x in inspect.signature(function).parameters.values() if x.name != "self"]
    for place, each in enumerate(given):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            facts.append("takes *" if each.kind is each.VAR_POSITIONAL else "takes **")
            continue
        name = f"argument {place}" if each.kind is each.POSITIONAL_ONLY else each.name
        if each.kind is not each.KEYWORD_ONLY:
            facts.append(f"takes {name} at {place}")
        if each.kind is not each.POSITIONAL_ONLY:
            facts.append(f"takes {name}=")
        if each.default is each.empty:
            facts.append(f"needs {name}")
        elif not callable(each.default):
            value = each.default.value if isinstance(each.default, enum.Enum) else each.default
            facts.append(f"defaults to {name}={value!r}")
    return facts


def fields(cls):
    if dataclasses.is_dataclass(cls):
        return [each.name for each in dataclasses.fields(cls)]
    return list(getattr(cls, "__struct_fields__", getattr(cls, "_fields", ())))


def members(cls):
    """Each public member: a method, or else the classes that its annotation names."""
    found = {}
    for base in reversed([x for x in cls.__mro__ if _is_ours(x)]):
        source = inspect.getsource(base)
        for name, hint in re.findall(r"self\.(\w+)(?:(?:, self\.\w+)* = |: (.*) = )", source):
            found[name] = _named(hint, base)
        found |= {name: [] for name in re.findall(r", self\.(\w+)(?=(?:, self\.\w+)* = )", source)}
        for name, each in vars(base).items():
            getter = getattr(each, "fget", getattr(each, "func", None))
            found[name] = each if inspect.isfunction(each) else _results(getter) if getter else []
        for name, hint in inspect.get_annotations(base).items():
            found[name] = _named(getattr(hint, "__forward_arg__", hint), base)
    return {name: x for name, x in found.items() if name[0] != "_" or name in PROTOCOLS}


def _is_ours(cls):
    return inspect.isclass(cls) and cls.__module__.partition(".")[0] in ("presk", "workbench")


def _named(hint, owner):
    """By reading the annotation, since some of its names are imported only for the type checker."""
    found, scope = [], vars(sys.modules[owner.__module__])
    for dotted in re.findall(r"[\w.]+", getattr(hint, "__name__", str(hint))):
        first, *rest = dotted.split(".")
        each = scope.get(first)
        for name in rest:
            each = getattr(each, name, None)
        found += [each] if _is_ours(each) and not INTERNAL.match(each.__module__) else []
    return found


def _results(function):
    function = inspect.unwrap(function)
    return _named(function.__annotations__.get("return", ""), function)


def _roots():
    for module in ("presk", "workbench", *MODULES):
        loaded = importlib.import_module(module)
        for name in MODULES[module].split() if module in MODULES else loaded.__all__:
            if hasattr(loaded, name):
                yield f"{module}.{name}", getattr(loaded, name)


def api(known=None, roots=None):
    """A class goes by the first path that reaches it, as `presk.pretrained()`, so it may move.

    With `known`, exactly those paths are followed and all their members are listed. Otherwise the
    members are those that the manual names, and the fields of what a function returns.
    """
    pages = [] if known else [page.read_text("utf-8") for page in MANUAL.glob("*.md")]
    code = [x for page in pages for x in re.findall(r"```python[^`]*```|`[^`\n]+`", page)]
    named = {word for text in code for word in re.findall(r"(?:^`|\.)(\w+)", text)}
    found, seen, waiting = {}, set(), list(roots or _roots())
    for path, each in waiting:
        if known is not None and path not in known:
            continue
        if known is None and each in seen:
            continue
        seen.add(each)
        if inspect.isfunction(each):
            found[path] = signature_facts(each)
            waiting += [(f"{path}()", cls) for cls in _results(each)[:1]]
        else:
            public = {*named, *PROTOCOLS, *fields(each) * path.endswith("()")}
            public -= HOMONYMS.get(path, set())
            own = {x: y for x, y in members(each).items() if known is not None or x in public}
            found[path] = [f"has {name}" for name in sorted(own)]
            found[path] += [f"has {x} at {k}" for k, x in enumerate(getattr(each, "_fields", ()))]
            for name, member in own.items():
                if inspect.isfunction(member):
                    waiting.append((f"{path}.{name}", member))
                elif known is not None or (name in named and path.endswith("()")):
                    waiting += [(f"{path}.{name}", cls) for cls in member[:1]]
    return found


def key_facts(value, path=""):
    """The path of each key in a JSON value. A key that is not a plain word is data, like a site."""
    found = set()
    if isinstance(value, list):
        found.update(*(key_facts(each, f"{path}[]") for each in value))
    elif isinstance(value, dict):
        for key in filter(re.compile("[a-z_][a-z_0-9]*").fullmatch, value):
            found.update([f"has {path}.{key}"], key_facts(value[key], f"{path}.{key}"))
    return sorted(found)
