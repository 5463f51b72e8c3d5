"""Models from other frameworks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from presk.api.program import Program
from presk.diag import PreskError
from presk.diag.extras import import_extra
from presk.diag.warning import warn
from presk.interop.importing.imported import Imported, gap
from presk.interop.importing.source import ENTRY
from presk.running.call.arrays import Array
from presk.running.call.settings import switch
from presk.running.call.weights import Weights

if TYPE_CHECKING:
    from presk.interop.importing.pytorch.model import State

# The gaps that the original's own rounding explains, by the bytes of its narrowest result.
_USUAL_GAP = {8: 1e-6, 4: 1e-3, 2: 0.1, 1: 0.5}


class ImportedProgram(Program):
    """`module` names the tree of `forward`. `gap` is `None` if the import was not checked."""

    def __init__(self, imported: Imported, state: State | None = None) -> None:
        super().__init__(imported.checked)
        self._imported, self._state = imported, state
        self.module = imported.source.module
        self.gap: float | None = None

    def __repr__(self) -> str:
        checked = "" if self.gap is None else f", within {self.gap:.1e} of the original"
        return f"<Program: {self.module}, imported{checked}>"

    def state_dict(self, params: Weights) -> dict[str, Any]:
        """What the original module's `load_state_dict` takes, with these parameters in it."""
        if self._state is None:
            raise PreskError(None, "only a model from `from_torch` has a `state_dict`")
        return self._state.filled(self._imported, self.read_params(self.module, params))

    def compare(
        self, params: Weights, inputs: Sequence[Any], outputs: Sequence[Any], width: int
    ) -> None:
        """Find the gap to the original's outputs, whose reals had `width` bytes."""
        ours = self.compile(ENTRY, realize="f64" if width == 8 else "f32")(params, *inputs)
        self.gap = gap(ours if isinstance(ours, tuple) else [ours], outputs)
        if not self.gap <= _USUAL_GAP[width]:
            warn(
                f"on the example, the import is {self.gap:.2g} of the largest output from the "
                "original. Unless the model loses that much to rounding, do not rely on it"
            )


def from_torch(
    module: Any,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    *,
    check: bool = True,
) -> tuple[ImportedProgram, dict[str, Array]]:
    """A PyTorch module as a program with the entry `forward(θ, *inputs)`, and its θ.

    The first four arguments are those of `torch.export.export`. With `check`, both run on the
    example, and the program's `gap` says how far apart they are.
    """
    torch = import_extra("torch", "torch", "`from_torch`")
    from presk.interop.importing.pytorch.model import State, import_module, tensors_of
    from presk.interop.importing.pytorch.values import array_of

    if not isinstance(module, torch.nn.Module):
        message = f"`from_torch` takes a `torch.nn.Module`, not a `{type(module).__name__}`"
        raise PreskError(None, message)
    args, check = (*args,) if isinstance(args, tuple | list) else (args,), switch(check, "`check`")
    imported = import_module(module, args, kwargs or {}, dynamic_shapes)
    program, params = ImportedProgram(imported, State.of(module, imported)), imported.params()
    if check:
        # A model may write to its inputs.
        given = torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs or {}))
        with torch.no_grad():
            outputs = tensors_of(module(*given[0], **given[1]))
        reals = [x for x in (*outputs, *module.parameters()) if x.is_floating_point()]
        inputs = [array_of(x) for x in tensors_of((args, kwargs))]
        width = min((x.itemsize for x in reals), default=4)
        program.compare(params, inputs, [array_of(x) for x in outputs], width)
    return program, params
