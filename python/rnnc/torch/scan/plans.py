"""The plans of one step, each for some shapes and for what the step could read when it was traced."""

from collections.abc import Hashable
from typing import Any

from torch import Tensor

from rnnc.torch.scan.plan import Plan
from rnnc.torch.scan.quick_call import QuickCall
from rnnc.torch.scan.watch import Watch

_MOST_KEPT = 64


def _keep(cache: dict[Any, Any], key: Hashable, value: Any) -> Any:
    cache[key] = value
    for oldest in list(cache)[:-_MOST_KEPT]:
        cache.pop(oldest, None)
    return value


class Plans:
    """No lock is needed: at worst, two threads trace the same step."""

    def __init__(self) -> None:
        self.last: tuple[Plan, Watch] | None = None
        # For single steps, and for sequences.
        self.quick: list[QuickCall | None] = [None, None]
        # For torch.compile: the tensors of the latest watch, and the facts of those that its graphs are for.
        self.tensors: list[Tensor] = []
        self.versions_in_graphs: set[Hashable] = set()
        self._by_facts: dict[Hashable, dict[Hashable, Plan]] = {}
        self._current: tuple[Watch, dict[Hashable, Plan]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Plans, ()

    def _enter(self, watch: Watch) -> tuple[Watch, dict[Hashable, Plan]]:
        self._current = current = watch, _keep(self._by_facts, watch.facts, self._by_facts.pop(watch.facts, {}))
        self.tensors = watch.tensors
        return current

    def _now(self, step: object) -> tuple[Watch, dict[Hashable, Plan]]:
        current = self._current
        return current if current and current[0].step is step and current[0].holds() else self._enter(Watch(step))

    def watch(self, step: object) -> Watch:
        return self._now(step)[0]

    def find(self, step: object, kind: Hashable) -> tuple[Plan | None, Watch]:
        """The plan for that kind of call, if there is one that still holds."""
        watch, plans = self._now(step)
        plan = plans.get(kind)
        if plan is None or not plan.holds(watch.tensors):
            return None, watch
        self.last = plan, watch
        return self.last

    def add(self, kind: Hashable, plan: Plan, watch: Watch) -> None:
        self.last = plan, watch
        if plan.is_reusable:
            _keep(self._enter(watch)[1], kind, plan)
