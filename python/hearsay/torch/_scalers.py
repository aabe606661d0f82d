"""Watches the program's GradScalers.

Nothing links a scaler to the model or the optimiser, and it has no hooks. So its class is wrapped,
which shows a scaler before its first use, and shows the steps that it skips.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch.amp.grad_scaler import GradScaler

from hearsay.torch._gradients import Gradients
from hearsay.torch._optimizers import Optimizers, unwrap
from hearsay.torch._patches import patched, uncompiled, with_subclasses


class Scalers:
    """`on_new` gets each enabled scaler and its number, before the scaler's first use."""

    def __init__(
        self,
        optimizers: Optimizers,
        gradients: Gradients,
        on_new: Callable[[GradScaler, int], None],
    ) -> None:
        self._optimizers, self._gradients, self._on_new = optimizers, gradients, on_new
        self._known: list[GradScaler] = []
        self.latest: GradScaler | None = None  # to have scaled a loss

    @contextmanager
    def watch(self) -> Iterator[None]:
        wrappers: dict[str, Callable[..., Any]]
        wrappers = {"scale": self._scale, "unscale_": self._unscale, "step": self._step}
        with ExitStack() as patches:
            for owner in with_subclasses(GradScaler):
                for name in wrappers.keys() & vars(owner).keys():
                    patches.enter_context(patched(owner, name, wrappers[name]))
            yield

    @uncompiled
    def _scale(self, scale: Callable[..., Any], scaler: GradScaler, outputs: Any) -> Any:
        if scaler.is_enabled():
            if scaler not in self._known:
                self._on_new(scaler, len(self._known))
                self._known.append(scaler)
            self.latest = scaler
        return scale(scaler, outputs)

    @uncompiled
    def _unscale(self, unscale: Callable[..., Any], scaler: GradScaler, optimizer: Any) -> Any:
        """The ranks skip the same steps only if each looks for an overflow in the mean."""
        if scaler.is_enabled() and unwrap(optimizer) in self._optimizers.members:
            self._gradients.complete()
        return unscale(scaler, optimizer)

    @uncompiled
    def _step(
        self,
        step: Callable[..., Any],
        scaler: GradScaler,
        optimizer: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """A skipped step still counts, since the other ranks may have a round in it."""
        optimizers, member = self._optimizers, unwrap(optimizer)
        if not scaler.is_enabled() or member not in optimizers.members:
            return step(scaler, optimizer, *args, **kwargs)
        self._gradients.complete()
        steps = optimizers.steps
        result = step(scaler, optimizer, *args, **kwargs)
        if optimizers.steps == steps:
            optimizers.begin_step(member)
            optimizers.end_step(member)
        return result
