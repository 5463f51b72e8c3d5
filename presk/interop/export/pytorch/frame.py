"""The statements of one Python function, as they are being written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import takewhile

from presk.interop.export.pytorch import lines
from presk.interop.export.pytorch.arguments import Arguments
from presk.interop.export.pytorch.code import Code, call, method, names_read
from presk.interop.export.pytorch.lengths import Lengths
from presk.interop.export.pytorch.names import Namespace

Target = str | tuple["Target", ...]


@dataclass(frozen=True)
class Statement:
    """`value` between `head`, or an assignment's `target`, and `tail`."""

    depth: int
    value: str
    head: str = ""
    tail: str = ""
    target: Target | None = None
    note: str = ""
    remarks: tuple[str, ...] = ()


@dataclass
class Frame:
    space: Namespace
    arguments: Arguments
    lengths: Lengths
    depth: int
    statements: list[Statement] = field(default_factory=list)
    remarks: tuple[str, ...] = ()

    def line(self, head: str, value: Code | str = "", tail: str = "") -> None:
        self._add(Statement(self.depth, str(value), head, tail))

    def assign(self, target: Target, value: Code, note: str = "") -> None:
        self._add(Statement(self.depth, value.bare, target=target, note=note))

    def _add(self, statement: Statement) -> None:
        self.statements.append(replace(statement, remarks=self.remarks))
        self.remarks = ()

    def named(self, value: Code, wanted: str) -> Code:
        """The value in a form that can be repeated."""
        if value.is_path:
            return value
        self.assign(name := self.space.fresh(wanted), value)
        return Code(name, is_number=value.is_number)

    @contextmanager
    def block(self, head: str, value: Code | str = "") -> Iterator[None]:
        self.line(head, value, ":")
        self.depth += 1
        yield
        self.depth -= 1

    def tensor(self, value: Code) -> Code:
        """A real that is a Python number takes the type and the device of the function's reals."""
        if not value.is_number:
            return value
        if self.arguments.real:
            return method(self.arguments.real, "new_tensor", value)
        return call("torch.tensor", value, dtype="torch.get_default_dtype()", **self.device)

    def as_reals(self, tensor: Code) -> Code:
        return method(tensor, "to", self.arguments.real or "torch.get_default_dtype()")

    def as_wide_reals(self, indices: Code) -> Code:
        """In a narrow type, neighbouring positions would be equal."""
        if not self.arguments.real:
            return self.as_reals(indices)
        return replace(call("ops.wide", indices, self.arguments.real), is_wide=True)

    def narrowed(self, value: Code) -> Code:
        return self.as_reals(value) if value.is_wide else value

    @property
    def device(self) -> dict[str, str]:
        return {"device": f"{self.arguments.any}.device"} if self.arguments.any else {}


def rendered(statements: list[Statement]) -> list[str]:
    """A name that its function never reads starts with `_`, as linters ask."""
    scopes = [(-1, _read(statements))]
    written: list[str] = []
    for k, statement in enumerate(statements):
        while statement.depth <= scopes[-1][0]:
            scopes.pop()
        head = statement.head
        if statement.target is not None:
            head = f"{_target(statement.target, scopes[-1][1], inner=False)} = "
        elif head.startswith("def "):
            scopes.append((statement.depth, _read(_deeper(statements[k + 1 :], statement.depth))))
        written += lines.comment(statement.depth, statement.remarks)
        written += lines.statement(
            statement.depth, head + statement.value + statement.tail, statement.note
        )
    return written


def _deeper(statements: list[Statement], depth: int) -> Iterator[Statement]:
    return takewhile(lambda statement: statement.depth > depth, statements)


def _read(statements: Iterable[Statement]) -> set[str]:
    return {name for statement in statements for name in names_read(statement.value)}


def _target(target: Target, read: set[str], *, inner: bool) -> str:
    if not isinstance(target, str):
        items = ", ".join(_target(item, read, inner=True) for item in target)
        return f"({items},)" if len(target) == 1 else f"({items})" if inner or not items else items
    if target in read:
        return target
    name = f"_{target.strip('_')}"
    return "_" if name in read or name.startswith("_unnamed") else name
