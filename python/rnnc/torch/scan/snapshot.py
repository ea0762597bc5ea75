"""The places that a watch has looked at, and what they held. It is kept in columns, which are quick to compare."""

import collections
import contextlib
from collections.abc import Callable
from operator import getitem, is_
from typing import Any

_MUTABLE = dict, list, collections.deque


def _append(columns: tuple[list[Any], ...], *row: Any) -> None:
    for column, entry in zip(columns, row, strict=True):
        column.append(entry)


def _lacks(container: Any, key: Any) -> bool:
    return isinstance(container, dict) and key not in container


class Snapshot:
    """Each method that notes a value also returns it."""

    def __init__(self) -> None:
        self._sizes: tuple[list[Any], list[int]] = [], []
        self._items: tuple[list[Any], list[Any], list[Any]] = [], [], []
        self._attributes: tuple[list[Any], list[str], list[Any]] = [], [], []
        self._copies: list[tuple[Any, Any, Any]] = []

    def note_size(self, container: Any) -> None:
        _append(self._sizes, container, len(container))

    def note_item(self, container: Any, key: Any) -> Any:
        _append(self._items, container, key, item := container[key])
        return item

    def note_attribute(self, owner: Any, name: str) -> Any:
        _append(self._attributes, owner, name, attribute := getattr(owner, name))
        return attribute

    def note_copy(self, thing: Any, copy: Callable[[Any], object]) -> object:
        self._copies.append((thing, copy, old := copy(thing)))
        return old

    def containers(self) -> list[Any]:
        return self._sizes[0] + self._items[0]

    def holds(self) -> bool:
        sized, sizes = self._sizes
        containers, keys, items = self._items
        owners, names, attributes = self._attributes
        try:
            return (
                list(map(len, sized)) == sizes
                and all(map(is_, map(getitem, containers, keys), items))
                and all(map(is_, map(getattr, owners, names), attributes))
                and (not self._copies or all(copy(thing) == old for thing, copy, old in self._copies))
            )
        except (LookupError, AttributeError, ValueError):
            return False

    def restore(self) -> None:
        """Takes back what has been assigned or added since, except for the new names of a Python module."""
        for container, size in zip(*self._sizes, strict=True):
            if isinstance(container, dict):
                for key in [] if "__spec__" in container else list(container)[size:]:
                    del container[key]
            elif isinstance(container, list | collections.deque):
                while len(container) > size:
                    container.pop()
        for container, key, item in zip(*self._items, strict=True):
            with contextlib.suppress(IndexError):
                if isinstance(container, _MUTABLE) and (_lacks(container, key) or container[key] is not item):
                    container[key] = item
        for owner, name, attribute in zip(*self._attributes, strict=True):
            with contextlib.suppress(AttributeError, ValueError):
                if getattr(owner, name) is not attribute:
                    setattr(owner, name, attribute)
