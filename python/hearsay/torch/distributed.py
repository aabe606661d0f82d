"""Replicas that PyTorch runs: the ranks under one DistributedDataParallel, or one FSDP2 mesh.

PyTorch averages the gradients within such a replica, and Hearsay runs the algorithm between
replicas (`topology.external`). Under FSDP2 a parameter is a DTensor, of which a rank gives Hearsay
only its own slice. `attach` calls this module, and programs need not.
"""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_leaves
from torch.utils.hooks import RemovableHandle

from hearsay.torch._patches import uncompiled

if TYPE_CHECKING:
    from hearsay import Session

# ---- Slices ----


def is_sliced(tensor: Tensor) -> bool:
    return isinstance(tensor, DTensor)


def local(tensor: Tensor) -> Tensor:
    """Returns the part of a tensor that this rank holds, in the same memory."""
    return tensor._local_tensor if isinstance(tensor, DTensor) else tensor


def slice_of(tensor: Tensor) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """Returns a DTensor's whole shape and the offset of this rank's part, or else None."""
    if not isinstance(tensor, DTensor):
        return None
    mesh, offset = tensor.device_mesh, [0] * tensor.ndim
    for axis, placement in enumerate(tensor.placements):
        if isinstance(placement, Shard):
            # As in torch.chunk, the last ranks get what is left, which may be nothing.
            length = tensor.shape[placement.dim]
            chunk = -(-length // mesh.size(axis))
            offset[placement.dim] = min(chunk * mesh.get_local_rank(axis), length)
    return tuple(tensor.shape), tuple(offset)


def like(part: Tensor, parameter: Tensor) -> Tensor:
    """Makes this rank's part of an optimiser's state a DTensor that is placed as its parameter."""
    if not isinstance(parameter, DTensor) or part.shape != local(parameter).shape:
        raise ValueError("the optimiser has a DTensor that is not sliced as its parameter is")
    return DTensor.from_local(
        part,
        parameter.device_mesh,
        parameter.placements,
        shape=parameter.shape,
        stride=parameter.stride(),
    )


# ---- Replicas ----


class Replica(ABC):
    """The ranks that train one copy of `module`, as seen by one of them."""

    def __init__(
        self,
        module: nn.Module,
        wrappers: Sequence[nn.Module],
        groups: Sequence[dist.ProcessGroup],
        device: torch.device,
    ) -> None:
        """`groups` has this rank's process group along each axis of the replica."""
        self.module = module
        self.size = 1
        for group in groups:
            self.size *= group.size()
        self._wrappers, self._groups, self._device = wrappers, groups, device
        self._callback: Callable[[], None] | None = None
        self._awaits_end = False  # of the backward pass that is under way
        self._has_gradients = False  # that pass has written a parameter's `grad`

    @property
    def overrides(self) -> tuple[str, ...]:
        """The experiment's own values win over these, so that `check` can see a contradiction."""
        return f"topology.replica_size?={self.size}", "topology.external?=yes"

    def check(self, session: Session) -> None:
        """Raises ValueError unless the session's replica is this one. Every rank must call it."""
        expected = list(session.replica())
        if len(expected) != self.size:
            raise ValueError(
                f"topology.replica_size is {len(expected)}, but {self._NAME} spans {self.size} "
                "ranks. Leave the key out, or give each replica a group of that many ranks"
            )
        if not session.get_bool("topology.external", False):
            raise ValueError(
                f"topology.external is no, but {self._NAME} averages the gradients within the "
                "replica. Leave the key out"
            )
        ranks = self._gather_ranks(session.rank)
        if ranks != expected:
            raise ValueError(
                f"{self._NAME} spans ranks {ranks}, but a replica's ranks must be consecutive, "
                f"here {expected}. Make the replica the last dimension of the device mesh"
            )
        if self.size == session.size > 1 and session.rank == 0:
            warnings.warn(
                f"{self._NAME} spans all {self.size} ranks, so the run has one replica and the "
                "algorithm has no other to mix it with. Give each replica a group of its own",
                stacklevel=3,
            )

    def _gather_ranks(self, rank: int) -> list[int]:
        """PyTorch's rank numbers need not be Hearsay's: each node may be a world of its own."""
        ranks = torch.tensor([rank], device=self._device)
        for group in self._groups:
            parts = [torch.empty_like(ranks) for _ in range(group.size())]
            dist.all_gather(parts, ranks, group=group)
            ranks = torch.cat(parts)
        return sorted(ranks.tolist())

    def on_gradients(self, callback: Callable[[], None]) -> list[RemovableHandle]:
        """Has each backward pass in which PyTorch reduced the gradients end with `callback`."""
        self._callback = callback
        trained = [p for p in self.module.parameters() if p.requires_grad]
        return [w.register_forward_hook(self._after_forward) for w in self._wrappers] + [
            p.register_post_accumulate_grad_hook(self._after_gradient) for p in trained
        ]

    @uncompiled
    def _after_forward(self, wrapper: nn.Module, inputs: Any, output: Any) -> None:
        """Reentrant checkpointing nests passes. An output's hook runs in the outermost one."""
        if torch._C._current_graph_task_id() == -1:
            self._awaits_end = self._has_gradients = False  # a pass may have ended in an exception
        self._note_forward()
        for tensor in tree_leaves(output):
            if isinstance(tensor, Tensor) and tensor.grad_fn is not None:
                tensor.register_hook(self._await_end)

    def _after_gradient(self, parameter: Tensor) -> None:
        self._has_gradients = True
        self._await_end(parameter)

    def _await_end(self, unused: Tensor) -> None:
        """PyTorch completes its reduction in a callback that it may queue later than ours. One
        that is queued from a callback runs after all of those."""
        if not self._awaits_end:
            self._awaits_end = True
            queue = torch.autograd.Variable._execution_engine.queue_callback
            queue(lambda: queue(self._end_backward))

    def _end_backward(self) -> None:
        has_gradients = self._has_gradients
        self._awaits_end = self._has_gradients = False
        if has_gradients and self._take_reduction() and self._callback:
            self._callback()

    _NAME: str

    @abstractmethod
    def _note_forward(self) -> None: ...

    @abstractmethod
    def _take_reduction(self) -> bool:
        """Returns whether PyTorch reduced the gradients that the backward pass has written."""

    @abstractmethod
    def no_sync(self) -> AbstractContextManager[None]:
        """Backward passes within this context only accumulate."""

    @abstractmethod
    def reshard(self) -> None:
        """Drops every gathered copy of the parameters, which a change would leave stale."""


class _DataParallel(Replica):
    _NAME = "DistributedDataParallel's process group"

    def __init__(self, wrapper: DistributedDataParallel) -> None:
        super().__init__(wrapper.module, [wrapper], [wrapper.process_group], wrapper.device)
        self._wrapper = wrapper
        self._reduces = False  # in the next backward pass

    def _note_forward(self) -> None:
        self._reduces |= torch.is_grad_enabled() and self._wrapper.require_backward_grad_sync

    def _take_reduction(self) -> bool:
        reduced, self._reduces = self._reduces, False
        return reduced

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        with self._wrapper.no_sync():
            yield

    def reshard(self) -> None:
        """DistributedDataParallel keeps no copy of the parameters."""


class _FullySharded(Replica):
    _NAME = "fully_shard's mesh"

    def __init__(self, model: nn.Module) -> None:
        wrappers = [m for m in model.modules() if isinstance(m, FSDPModule)]
        self._units: Sequence[FSDPModule] = wrappers
        self.reshard()
        mesh = _mesh_of(model)
        super().__init__(model, wrappers, mesh.get_all_groups(), torch.device(mesh.device_type))

    def _note_forward(self) -> None:
        """FSDP2 decides in the backward pass whether to reduce."""

    def _take_reduction(self) -> bool:
        """FSDP2 writes a slice's gradient only when it has reduced it."""
        return True

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        for unit in self._units:
            unit.set_requires_gradient_sync(False, recurse=False)
        try:
            yield
        finally:
            for unit in self._units:
                unit.set_requires_gradient_sync(True, recurse=False)

    def reshard(self) -> None:
        for unit in self._units:
            unit.reshard()


# ---- Finding the replica ----


def _refuse_tensor_parallelism(name: str) -> ValueError:
    return ValueError(
        f"parameter '{name}' is a DTensor that fully_shard alone does not manage on the model's "
        "one mesh. attach does not support tensor or expert parallelism"
    )


def _mesh_of(model: nn.Module) -> dist.device_mesh.DeviceMesh:
    """Returns the one mesh over which FSDP2 reduces every trained parameter's gradient."""
    managed = {id(p) for m in model.modules() if isinstance(m, FSDPModule) for p in m.parameters()}
    mesh = None
    for name, p in model.named_parameters():
        if isinstance(p, DTensor):
            mesh = p.device_mesh if mesh is None else mesh
            cuts = [type(place) for place in p.placements if not isinstance(place, Replicate)]
            if id(p) not in managed or p.device_mesh != mesh or cuts not in ([], [Shard]):
                raise _refuse_tensor_parallelism(name)
        elif p.requires_grad:
            raise ValueError(
                f"fully_shard does not manage parameter '{name}', so nothing averages its gradient "
                "within the replica. Call fully_shard on the whole model too, or freeze it"
            )
    if mesh is None:
        raise ValueError("fully_shard manages none of the model's parameters")
    return mesh


def find(model: nn.Module, optimizer: torch.optim.Optimizer) -> Replica | None:
    """Returns the replica that PyTorch runs for this model, or None if the model is a plain one.

    Raises ValueError for the kinds of parallelism that Hearsay would get wrong.
    """
    # The class is named, since importing it costs every program a second.
    if any(base.__name__ == "ZeroRedundancyOptimizer" for base in type(optimizer).__mro__):
        raise ValueError(
            "attach cannot save the state of a ZeroRedundancyOptimizer. To divide the "
            "optimiser's state among a replica's ranks, use fully_shard"
        )
    outermost = getattr(model, "_orig_mod", model)  # inside torch.compile's wrapper
    for name, module in outermost.named_modules():
        if isinstance(module, FullyShardedDataParallel):
            raise ValueError(
                "attach does not support FullyShardedDataParallel (FSDP1), whose parameters move "
                "in every step. Use fully_shard (FSDP2)"
            )
        if isinstance(module, DistributedDataParallel) and module is not outermost:
            raise ValueError(
                f"DistributedDataParallel wraps only '{name}'. Wrap the whole model in it"
            )
    if any(isinstance(module, FSDPModule) for module in outermost.modules()):
        return _FullySharded(outermost)
    for name, parameter in outermost.named_parameters():
        if is_sliced(parameter):
            raise _refuse_tensor_parallelism(name)
    return _DataParallel(outermost) if isinstance(outermost, DistributedDataParallel) else None
