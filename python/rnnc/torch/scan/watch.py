"""Finds all that a step can read besides its arguments, and tells quickly whether any of it has changed."""

import collections
import contextlib
import functools
import random
import sys
import types
import weakref
from collections.abc import Container, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from rnnc.torch.scan.names import modules_imported_by, names_read_by
from rnnc.torch.scan.snapshot import Snapshot

_HEAP_TYPE = 1 << 9
_PLAIN = int, float, complex, str, bytes, type(None), range, slice, numpy.generic, torch.dtype, torch.device
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_MEMBERS = "_parameters", "_buffers", "_modules"
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}
# PyTorch reads these on the user's behalf.
_IMPLIED = {"forward", "backward", "setup_context", "training", "__wrapped__"}
# Code that reads one of these can reach attributes that it does not name.
_REFLECTION = {"getattr", "vars", "asdict", "astuple", "__dict__", "state_dict", "get_submodule", *_MEMBERS} | {
    prefix + word for prefix in ("", "named_") for word in ("children", "modules", "parameters", "buffers")
}
_PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__", "__name__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_traits_of = attrgetter("shape", "dtype", "device", "requires_grad")


def _package(module: object) -> str:
    return str(module).partition(".")[0]


@functools.cache
def _is_library(module: str | None) -> bool:
    """Their code reads nothing of the user's by name. A user's module may have the name of a standard one."""
    package = _package(module)
    if package not in sys.stdlib_module_names:
        return package in ("torch", "numpy", "rnnc")
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or Path(file).is_relative_to(Path(functools.__file__).parent)


class _Identity:
    """Keeps its object alive, so that no other gets its address."""

    def __init__(self, thing: object) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.thing is self.thing


class Watch:
    """Walks from the step through its closure, globals, attributes and submodules, as far as its code names them.

    Two watches with equal `facts` differ at most in the values of their `tensors`, so one trace serves both.
    """

    def __init__(self, step: object) -> None:
        self.step = step
        self.tensors: list[Tensor] = []
        self.tensor_paths: list[str] = []
        # TorchScript keeps its attributes where Python cannot watch them.
        self.is_complete = True
        self.reads_arrays = False
        self.generators: list[tuple[str, Any]] = []
        self._facts: list[tuple[str, object]] = []
        self._places: dict[int, int] = {}
        self._names = set(_IMPLIED)
        # The attributes that no code has named so far.
        self._unnamed: dict[str, list[tuple[Any, str]]] = collections.defaultdict(list)
        self._pending: collections.deque[tuple[Any, str]] = collections.deque([(step, "")])
        self._alive: list[object] = []
        self.snapshot = Snapshot()

        self._pending += [(getattr(nn.modules.module, f"_global{hooks}"), "a global hook") for hooks in _HOOKS]
        while self._pending:
            thing, path = self._pending.popleft()
            self._facts.append((path, self._visit(thing, path)))
        self.facts = tuple(self._facts)
        self._unnamed.clear()
        self._made = [tensor for tensor in self.tensors if not nn.parameter.is_lazy(tensor)]
        self._traits = list(map(_traits_of, self._made))

    def holds(self) -> bool:
        """Whether a new walk would find the same. A write to `.data` can give a tensor another shape or type."""
        return self.snapshot.holds() and list(map(_traits_of, self._made)) == self._traits

    def identities(self) -> set[int]:
        """Of the objects that it has looked into."""
        return {*self._places, *map(id, self.snapshot.containers())}

    def _visit(self, thing: Any, path: str) -> object:
        """Queues the parts of `thing`, and returns what there is to know about it besides them."""
        if isinstance(thing, _PLAIN):
            return type(thing), repr(thing)
        if id(thing) in self._places:
            return self._places[id(thing)]
        self._places[id(thing)] = len(self._places)
        self._alive.append(thing)
        if isinstance(thing, Tensor):
            self.tensors.append(thing)
            self.tensor_paths.append(path)
            self._follow_named(vars(thing), path)
            return None if nn.parameter.is_lazy(thing) else _traits_of(thing)
        if isinstance(thing, torch.jit.ScriptModule | torch.ScriptMethod):
            self.is_complete = False
            return _Identity(thing)
        if isinstance(thing, numpy.ndarray):
            self.reads_arrays = True
            return thing.shape, thing.dtype, self.snapshot.note_copy(thing, numpy.ndarray.tobytes)
        if isinstance(thing, set | frozenset):
            return self.snapshot.note_copy(thing, frozenset)
        if isinstance(thing, types.FunctionType):
            self._visit_function(thing)
            return thing.__code__
        if isinstance(thing, weakref.ref):
            self._pending.append((thing(), path))
            return weakref.ref
        if isinstance(thing, type):
            self._visit_class(thing, is_called=True)
            return _Identity(thing)
        if isinstance(thing, types.ModuleType):
            if not _is_library(thing.__name__):
                self._follow_named(vars(thing), path)
            return _Identity(thing)
        if parts := _PARTS.get(type(thing)):
            self._pending += [(getattr(thing, part), path) for part in parts]
            return type(thing)
        if isinstance(thing, random.Random | numpy.random.Generator | numpy.random.RandomState):
            self.generators.append((path, thing))
            return _Identity(thing)
        return self._visit_instance(thing, path)

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        is_library = _is_library(function.__globals__.get("__name__"))
        # A library's function may be a decorator around one of the user's.
        names = frozenset(code.co_freevars) if is_library else names_read_by(code)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name in names:
                self._follow_attribute(cell, "cell_contents", name)
        if is_library:
            return
        # A notebook that reloads a function replaces its code and its defaults.
        self.snapshot.note_attribute(function, "__code__")
        for defaults in "__defaults__", "__kwdefaults__":
            if getattr(function, defaults):
                self._follow_attribute(function, defaults, code.co_name)
        imported = modules_imported_by(code, function.__globals__.get("__package__") or "")
        self._pending += [(sys.modules.get(name), name) for name in imported if not _is_library(name)]
        for name in sorted(names & function.__globals__.keys()):
            self._follow_item(function.__globals__, name, name)
        self._follow_named(vars(function), code.co_name)
        self._names |= names
        for name in sorted(self._unnamed.keys() if self._names & _REFLECTION else self._unnamed.keys() & names):
            for container, path in self._unnamed.pop(name):
                self._follow_item(container, name, path)

    def _visit_class(self, kind: type, is_called: bool) -> None:
        for base in kind.__mro__:
            # A class that `exec` defines may claim to be built in.
            if _is_library(base.__module__) and not (base.__module__ == "builtins" and base.__flags__ & _HEAP_TYPE):
                continue
            members = vars(base)
            self._follow_named(members, base.__name__)
            for name, member in members.items():
                # Python calls these by itself, as for `helper(x)` or `config["dt"]`.
                is_special = name.startswith("__") and isinstance(member, types.FunctionType)
                if is_special and name != "__annotate_func__" and (is_called or "init" not in name):
                    self._follow_item(members, name, base.__name__)

    def _visit_instance(self, thing: Any, path: str) -> object:
        kind = type(thing)
        packages = {_package(base.__module__) for base in kind.__mro__ if base is not nn.Module}
        is_module = isinstance(thing, nn.Module)
        if "rnnc" in packages and not is_module:
            return _Identity(thing)
        self._visit_class(kind, is_called=False)
        for base in kind.__mro__:
            slots = vars(base).get("__slots__", ())
            for slot in [slots] if isinstance(slots, str) else slots:
                if not slot.startswith("__"):
                    self._follow_attribute(thing, slot, f"{path}.{slot}")
        attributes = getattr(thing, "__dict__", None)
        if attributes is not None:
            self._visit_attributes(thing, path, reads_all=bool(packages & {"torch", "rnnc", "collections"}))
        if isinstance(thing, tuple):
            self._pending += [(part, f"{path}[{index}]") for index, part in enumerate(thing)]
            return kind, len(thing)
        if isinstance(thing, dict | list | collections.deque):
            self.snapshot.note_size(thing)
            keys = tuple(thing) if isinstance(thing, dict) else range(len(thing))
            for key in keys:
                self._follow_item(thing, key, f"{path}[{key!r}]")
            return kind, keys
        return kind if is_module or (attributes and "torch" in packages) else _Identity(thing)

    def _visit_attributes(self, thing: Any, path: str, reads_all: bool) -> None:
        """A library's code is not read, so all attributes of its classes count."""
        attributes = vars(thing)
        if not isinstance(thing, nn.Module):
            self._follow_named(attributes, path, reads_all)
            return
        self._follow_named(attributes, path, reads_all, ignored=_BOOKKEEPING)
        for members in _MEMBERS:
            self._follow_named(attributes[members], path, reads_all)
        self._pending += [(attributes[hooks], f"{path}.{hooks}") for hooks in _HOOKS]

    def _follow_named(
        self, container: Mapping[str, Any], owner: str, reads_all: bool = False, ignored: Container[str] = ()
    ) -> None:
        # A new name may hide that of a class, or replace a default.
        self.snapshot.note_size(container)
        reads_all = reads_all or not self._names.isdisjoint(_REFLECTION)
        for name in list(container):
            path = f"{owner}.{name}".lstrip(".")
            if name in ignored or (name.startswith("__") and name not in _IMPLIED):
                continue
            if reads_all or name in self._names:
                self._follow_item(container, name, path)
            else:
                self._unnamed[name].append((container, path))

    def _follow_item(self, container: Any, key: Any, path: str) -> None:
        self._pending.append((self.snapshot.note_item(container, key), path))

    def _follow_attribute(self, owner: Any, name: str, path: str) -> None:
        with contextlib.suppress(AttributeError, ValueError):  # An empty slot or cell.
            self._pending.append((self.snapshot.note_attribute(owner, name), path))
