"""Watches the optimisers, and says when a step's update begins and when it is complete.

The hooks are PyTorch's global ones, so that an optimiser that attach was not given is noticed too.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from torch.optim import LBFGS, Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from hearsay import UsageError
from hearsay.torch._gradients import Gradients
from hearsay.torch._model import Model
from hearsay.torch._patches import uncompiled

_HOOKED_STEP = Optimizer.profile_hook_step(lambda: None).__code__


def _is_nested_step() -> bool:
    """A wrapper such as Lookahead, or a subclass's `super().step()`, nests one step in another.
    The stack tells that reliably, whereas a counter would go wrong after an exception."""
    frame: FrameType | None = sys._getframe()
    steps = 0
    while frame:
        steps += frame.f_code is _HOOKED_STEP
        frame = frame.f_back
    return steps > 1


def unwrap(optimizer: Any) -> Any:
    """Returns the optimiser inside a wrapper that runs no hooks itself, such as Accelerate's."""
    while not _runs_hooks(optimizer) and hasattr(optimizer, "optimizer"):
        optimizer = optimizer.optimizer
    return optimizer


def _runs_hooks(optimizer: object) -> bool:
    return isinstance(optimizer, Optimizer) and hasattr(type(optimizer).step, "hooked")


def list_optimizers(given: Optimizer | Sequence[Optimizer]) -> list[Optimizer]:
    optimizers = [unwrap(o) for o in (given if isinstance(given, list | tuple) else [given])]
    for optimizer in optimizers:
        if not _runs_hooks(optimizer):
            raise UsageError(f"attach needs a torch.optim.Optimizer, not a {type(optimizer)}")
    if not optimizers or len(set(optimizers)) < len(optimizers):
        raise UsageError("attach needs at least one optimiser, and each only once")
    return optimizers


def warn_of_wrappers(given: Optimizer | Sequence[Optimizer], saved: Collection[object]) -> None:
    """Only the optimiser inside a wrapper is saved. Accelerate's has no state of its own."""
    for wrapper in given if isinstance(given, list | tuple) else [given]:
        kind = type(wrapper)
        is_saved = kind.__module__.startswith("accelerate.") or any(wrapper is s for s in saved)
        if not _runs_hooks(wrapper) and not is_saved:
            warnings.warn(
                f"checkpoints hold only the optimiser inside this {kind.__name__}. If the wrapper "
                "has state of its own, give it a state_dict and pass it in `state` too",
                stacklevel=3,
            )


def _parameters_of(optimizer: Optimizer) -> Iterator[torch.Tensor]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


def check_parameters(optimizers: Sequence[Optimizer], model: Model) -> None:
    """Raises UsageError if an optimiser would train a tensor that the ranks do not mix."""
    known = {id(entry.tensor) for entry in model.entries}
    for optimizer in optimizers:
        for parameter in _parameters_of(optimizer):
            if id(parameter) not in known:
                raise UsageError(
                    f"{type(optimizer).__name__} has a parameter of shape {list(parameter.shape)} "
                    "that was not in the model at attach, so the ranks would never mix it. Attach "
                    "one module that holds everything, such as an nn.ModuleDict"
                )


def check_plain_sgd(optimizers: Sequence[Optimizer]) -> None:
    """quasi_global takes the model's progress, divided by one learning rate, for a gradient."""
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    if any(group.get("momentum") or "betas" in group for group in groups):
        raise UsageError(
            "quasi_global applies the momentum itself, so the optimiser must be SGD with "
            "momentum=0. For another optimiser, set algorithm.name to gossip or push_sum"
        )
    if len(rates := {float(group["lr"]) for group in groups}) > 1:
        raise UsageError(
            f"quasi_global needs one learning rate for all parameters, but the rates range from "
            f"{min(rates):g} to {max(rates):g}. Make them equal, or set algorithm.name to gossip "
            "or push_sum"
        )


def warn_of_untrained(optimizers: Sequence[Optimizer], model: Model) -> None:
    trained = {id(p) for optimizer in optimizers for p in _parameters_of(optimizer)}
    idle = [e.name for e in model.trained if e.tensor.requires_grad and id(e.tensor) not in trained]
    if idle:
        warnings.warn(
            f"{len(idle)} parameters, beginning with '{idle[0]}', require gradients but are in no "
            "optimiser. They are sent and mixed like the others. Freeze them before attach",
            stacklevel=2,
        )


class Optimizers:
    """An update is complete once each optimiser has stepped, or has been skipped by a scaler."""

    def __init__(
        self,
        optimizers: list[Optimizer],
        model: Model,
        gradients: Gradients,
        before_update: Callable[[], None],
        after_update: Callable[[], None],
    ) -> None:
        self.members, self._model, self._gradients = optimizers, model, gradients
        self._before_update, self._after_update = before_update, after_update
        self._stepped: set[Optimizer] = set()  # in this update
        self.steps = 0  # of any member, skipped ones included
        self._parameter_count = 0

    @contextmanager
    def watch(self) -> Iterator[None]:
        with (
            register_optimizer_step_pre_hook(self._before_step),
            register_optimizer_step_post_hook(self._after_step),
        ):
            yield

    def learning_rate(self) -> float:
        """All rules but quasi_global use only its changes. An optimiser that finds its own rate
        has None."""
        rates = [group.get("lr") for group in self.members[0].param_groups]
        return max(1.0 if rate is None else float(rate) for rate in rates)

    def begin_step(self, optimizer: Optimizer) -> None:
        if optimizer in self._stepped:
            idle = next(member for member in self.members if member not in self._stepped)
            raise UsageError(
                f"optimiser {self.members.index(optimizer)} steps again before optimiser "
                f"{self.members.index(idle)} has stepped. Call step() on each once in every step: "
                "an optimiser whose gradients are None changes nothing"
            )
        count = sum(len(group["params"]) for o in self.members for group in o.param_groups)
        if count != self._parameter_count:
            check_parameters(self.members, self._model)
            self._parameter_count = count
        self._before_update()

    def end_step(self, optimizer: Optimizer) -> None:
        self.steps += 1
        self._stepped.add(optimizer)
        if len(self._stepped) == len(self.members):
            self._stepped.clear()
            self._after_update()

    @uncompiled
    def _before_step(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        if _is_nested_step():
            return None
        if optimizer not in self.members:
            self._refuse_if_it_trains_the_model(optimizer)
            return None
        self.begin_step(optimizer)
        if callable(kwargs.get("closure")):
            return args, kwargs | {"closure": self._wrap(optimizer, kwargs["closure"])}
        if len(args) > 1 and callable(args[1]):
            return (optimizer, self._wrap(optimizer, args[1]), *args[2:]), kwargs
        self._gradients.complete()
        return None

    @uncompiled
    def _after_step(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        if optimizer in self.members and not _is_nested_step():
            self.end_step(optimizer)

    def _wrap(self, optimizer: Optimizer, closure: Callable[[], Any]) -> Callable[[], Any]:
        """L-BFGS decides by the loss how to go on, so ranks that share gradients share it too."""

        def wrapped() -> Any:
            loss = closure()
            self._gradients.complete()
            if not isinstance(optimizer, LBFGS):
                return loss
            loss = torch.as_tensor(loss).detach()
            return loss.new_tensor(self._gradients.mean_loss(loss.item()))

        return wrapped

    def _refuse_if_it_trains_the_model(self, optimizer: Optimizer) -> None:
        names = {id(entry.tensor): entry.name for entry in self._model.trained}
        for parameter in _parameters_of(optimizer):
            if id(parameter) in names:
                raise UsageError(
                    f"a {type(optimizer).__name__} that attach was not given updates "
                    f"'{names[id(parameter)]}'. Give attach a list of all the optimisers on which "
                    "the loop calls step()"
                )
