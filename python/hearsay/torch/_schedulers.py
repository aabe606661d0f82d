"""Finds the optimisers' schedulers, which an optimiser does not know of."""

from __future__ import annotations

import gc
import inspect
from collections.abc import Sequence
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from hearsay import UsageError
from hearsay.torch._optimizers import unwrap
from hearsay.torch._patches import with_subclasses
from hearsay.torch._stateful import warn_of_changes


def _list_objects(optimizers: Sequence[Optimizer]) -> list[Any]:
    """Returns the schedulers and optimisers among all the objects of the garbage collector, which
    takes tens of milliseconds. A scheduler is younger than its optimiser, so `gc.freeze` can have
    hidden one only if it has hidden the optimiser too."""
    kinds = with_subclasses(LRScheduler) | set(map(type, optimizers))
    found = [o for o in gc.get_objects() if type(o) in kinds]
    if all(optimizer in found for optimizer in optimizers):
        return found
    gc.unfreeze()
    gc.collect()  # or the garbage that has arisen meanwhile would be frozen too
    found = [o for o in gc.get_objects() if type(o) in kinds]
    gc.freeze()
    return found


class SchedulerState:
    """A scheduler's state is its `__dict__`. The functions in it are the program's to make again,
    and a scheduler in it is found by itself."""

    def __init__(self, scheduler: LRScheduler) -> None:
        self._scheduler = scheduler
        self.optimizer = unwrap(getattr(scheduler, "optimizer", None))
        self._epoch = getattr(scheduler, "last_epoch", None)

    def has_stepped(self) -> bool:
        """Whether it has since it was found."""
        return getattr(self._scheduler, "last_epoch", None) != self._epoch

    def state_dict(self) -> dict[str, Any]:
        items = self._scheduler.state_dict().items()
        return {k: v for k, v in items if not callable(v) and not isinstance(v, LRScheduler)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        kind = type(self._scheduler)
        arguments = inspect.signature(kind).parameters.keys() - {"last_epoch"}
        own = {key: value for key, value in self.state_dict().items() if key in arguments}
        warn_of_changes(kind.__name__, state, own)
        self._scheduler.load_state_dict(state)


def name_schedulers(
    optimizers: Sequence[Optimizer], given: Sequence[object]
) -> dict[str, SchedulerState]:
    """Names the schedulers by the optimiser and the class, which is all that the next run will know
    of them. It leaves out those that are `given`, and those that another one saves."""

    def search() -> list[tuple[str, SchedulerState]]:
        found = [o for o in _list_objects(optimizers) if isinstance(o, LRScheduler)]
        nested = [inner for outer in found for inner in getattr(outer, "_schedulers", ())]
        wrapped = [getattr(outer, "scheduler", None) for outer in given]  # as by Accelerate
        saved_otherwise = set(map(id, [*given, *nested, *wrapped]))
        states = [(s, SchedulerState(s)) for s in found if id(s) not in saved_otherwise]
        return [
            (f"scheduler.{optimizers.index(state.optimizer)}.{type(s).__name__}", state)
            for s, state in states
            if state.optimizer in optimizers
        ]

    named = search()
    if len(dict(named)) < len(named):  # one may be garbage that has not been collected yet
        named.clear()
        gc.collect()
        named = search()
    if len(dict(named)) < len(named):
        raise UsageError(
            "an optimiser has two schedulers of one class, which a checkpoint cannot tell apart. "
            "Give them names: attach(..., state={'first': first, 'second': second})"
        )
    return dict(sorted(named, key=lambda pair: pair[0]))
