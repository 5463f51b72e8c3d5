"""Keeping a forked child usable. It inherits locks, but not the threads that hold them."""

from __future__ import annotations

import importlib
import os
import sys
import threading
import time
import weakref
from functools import cached_property
from typing import Protocol

# Presk's own modules, and the libraries that a call imports when it first needs them.
_LOADED_LATE = ("presk", "workbench", "cython_kernels", "gmpy2", "mpmath", "psutil")


class HasLocks(Protocol):
    def renew_locks(self) -> None:
        """Replaces each lock, and whatever its holder would have put back."""


_owners: weakref.WeakSet[HasLocks] = weakref.WeakSet()


def make_locks(owner: HasLocks) -> None:
    """Gives the owner its locks now, and new ones in each forked child."""
    owner.renew_locks()
    _owners.add(owner)


def _await_imports() -> None:
    """A module that another thread is importing would stay locked and half made in the child."""
    # Python has no public list of the imports that are under way.
    locks = vars(importlib)["_bootstrap"]._module_locks
    while any(
        name.partition(".")[0] in _LOADED_LATE
        and getattr(lock(), "owner", None) not in (None, threading.get_ident())
        for name, lock in locks.copy().items()
    ):
        time.sleep(0.001)


def _renew_locks() -> None:
    for owner in _owners:
        owner.renew_locks()
    if sys.version_info < (3, 12):
        # Here a `cached_property` holds one lock for all instances while it computes.
        ours = ("presk.", "workbench.")
        modules = (module for name, module in sys.modules.items() if name.startswith(ours))
        classes = {x for module in modules for x in vars(module).values() if isinstance(x, type)}
        for member in (x for cls in classes for x in vars(cls).values()):
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()


os.register_at_fork(before=_await_imports, after_in_child=_renew_locks)
