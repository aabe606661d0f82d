"""Notices each gradient of a backward pass, and the end of that pass."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from hearsay.torch._model import Entry
from hearsay.torch._patches import uncompiled


class BackwardWatcher:
    """Calls `on_gradient` whenever autograd has written a parameter's `grad`, and `on_end` once
    before that `backward()` returns. The calls come one at a time, though on autograd's threads."""

    def __init__(
        self,
        entries: Sequence[Entry],
        on_gradient: Callable[[Entry], None],
        on_end: Callable[[], None],
    ) -> None:
        self._entries, self._on_gradient, self._on_end = entries, on_gradient, on_end
        self._awaited: set[int] = set()  # the graph tasks whose ends will be reported
        self._lock = threading.Lock()

    def add_hooks(self) -> list[RemovableHandle]:
        """Only a tensor that requires a gradient takes a hook, but it keeps it while frozen."""
        handles, hook = [], uncompiled(self._after_gradient)
        for entry in self._entries:
            was_trained = entry.tensor.requires_grad
            entry.tensor.requires_grad_(True)
            handles.append(entry.tensor.register_post_accumulate_grad_hook(partial(hook, entry)))
            entry.tensor.requires_grad_(was_trained)
        return handles

    def _after_gradient(self, entry: Entry, parameter: Tensor) -> None:
        with self._lock:
            self._await_end()
            self._on_gradient(entry)

    def _await_end(self) -> None:
        task = torch._C._current_graph_task_id()
        if task not in self._awaited:
            self._awaited.add(task)
            torch.autograd.Variable._execution_engine.queue_callback(self._after_task)

    @uncompiled
    def _after_task(self) -> None:
        """Reentrant checkpointing runs a whole graph task inside one node of another. That node's
        hook runs in the outer task, and so can wait for the outer task's end."""
        outer_node = torch._C._current_autograd_node()
        if outer_node is not None:
            outer_node.register_hook(lambda *gradients: self._await_end())
            return
        with self._lock:
            self._awaited.clear()
            self._on_end()
