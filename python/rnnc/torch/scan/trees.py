"""Tensors in tuples, lists, dicts and dataclasses. PyTorch's pytrees would take longer than a small step does."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

# Tensor, None, or a container's type, keys and the structures of its parts.
Structure = Any
Path = tuple[Any, ...]


def flatten(tree: Any, tensors: list[Tensor], what: str, as_reals: bool = False) -> Structure:
    """Appends the tree's tensors to `tensors`. A cell takes a complex one as two reals, which `unflatten` joins."""
    if isinstance(tree, Tensor):
        if as_reals and tree.is_complex():
            tensors += tree.real, tree.imag
            return complex, ("re", "im"), (Tensor, Tensor)
        tensors.append(tree)
        return Tensor
    if tree is None:
        return None
    if isinstance(tree, (tuple, list)):
        keys, parts = None, tree
    elif isinstance(tree, dict):
        keys, parts = tuple(tree), list(tree.values())
    elif dataclasses.is_dataclass(tree):
        keys = tuple(field.name for field in dataclasses.fields(tree))
        parts = [getattr(tree, key) for key in keys]
    else:
        raise TypeError(
            f"{what} must be made of tensors, in tuples, lists, dicts or dataclasses, but has a {type(tree).__name__}"
        )
    return type(tree), keys, tuple([flatten(part, tensors, what, as_reals) for part in parts])


def unflatten(structure: Structure, tensors: Iterator[Tensor]) -> Any:
    if structure is Tensor:
        return next(tensors)
    if structure is None:
        return None
    kind, keys, structures = structure
    parts = [unflatten(part, tensors) for part in structures]
    if kind is complex:
        return torch.complex(*parts)
    if keys is None:
        return kind(*parts) if hasattr(kind, "_fields") else kind(parts)
    by_key = dict(zip(keys, parts, strict=True))
    return kind(by_key) if issubclass(kind, dict) else kind(**by_key)


def paths_of(structure: Structure) -> list[Path]:
    """The keys or indices that lead to each tensor."""
    if structure is Tensor or structure is None:
        return [()] if structure else []
    _, keys, parts = structure
    return [(key, *path) for key, part in zip(keys or range(len(parts)), parts, strict=True) for path in paths_of(part)]


def spelt(root: str, path: Path) -> str:
    return root + "".join(f"[{key!r}]" for key in path)


def by_path(tree: Any, what: str, as_reals: bool = False) -> dict[Path, Tensor]:
    tensors: list[Tensor] = []
    return dict(zip(paths_of(flatten(tree, tensors, what, as_reals)), tensors, strict=True))


def mapped(function: Callable[[Path, Tensor], Tensor], tree: Any, what: str) -> Any:
    tensors: list[Tensor] = []
    structure = flatten(tree, tensors, what)
    return unflatten(structure, map(function, paths_of(structure), tensors))
