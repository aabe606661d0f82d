"""Gives a module's parameters and buffers to the session, and follows them when they move.

PyTorch announces neither `p.data = ...` nor a buffer's reassignment. So `Model.refresh` compares
every tensor's address with the one that the session has, before each call that may touch it.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter, getitem
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

import hearsay
from hearsay import Flags, Kind, Session, UsageError
from hearsay.torch._tensors import TYPES, describe, local

if TYPE_CHECKING:
    from hearsay.torch.distributed import Replica

_AVERAGED_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_SAMPLE_SIZE = 16  # of the values by which a change in a parameter is noticed
_requires_grad = attrgetter("requires_grad")


@dataclass
class _Slot:
    """The place in a module that holds a parameter or a buffer."""

    path: str
    table: dict[str, Any]  # the module's `_parameters` or `_buffers`
    key: str
    kind: Kind

    @property
    def tensor(self) -> Any:
        return self.table[self.key] if self.key in self.table else None


def _list_slots(root: nn.Module) -> Iterator[_Slot]:
    """A buffer that is not persistent is no part of the model."""
    for prefix, module in root.named_modules():
        prefix += "." if prefix else ""
        for key, parameter in module._parameters.items():
            if parameter is not None:
                kind = Kind.PARAMETER if parameter.requires_grad else Kind.CONSTANT
                yield _Slot(prefix + key, module._parameters, key, kind)
        for key, buffer in module._buffers.items():
            if buffer is not None and key not in module._non_persistent_buffers_set:
                is_statistic = isinstance(module, _NormBase) and key.startswith("running_")
                kind = Kind.STATISTIC if is_statistic else Kind.BUFFER
                yield _Slot(prefix + key, module._buffers, key, kind)


def _list_names(root: nn.Module) -> dict[int, list[str]]:
    """Returns the names that each tensor, by its id, has in the `state_dict`."""
    names: dict[int, list[str]] = {}
    for name, tensor in root.state_dict(keep_vars=True).items():
        if isinstance(tensor, Tensor):
            names.setdefault(id(tensor), []).append(name.replace("_orig_mod.", ""))
    return names


class Entry:
    """One tensor of the model. If it is tied, it has several slots and names."""

    def __init__(self, slot: _Slot, names: list[str]) -> None:
        self.slots, self.names = [slot], names
        self.name, self.kind = names[0], slot.kind
        self.tensor: Tensor = slot.tensor
        self.description = self._describe()
        self._form = _form_of(self.tensor)
        self.strides = local(self.tensor).stride()
        self.grad_dtype = getattr(self.tensor, "grad_dtype", None) or self.tensor.dtype
        if self.kind in (Kind.PARAMETER, Kind.STATISTIC):
            self._check_type()

    def _check_type(self) -> None:
        dtype = self.tensor.dtype
        if dtype not in _AVERAGED_TYPES or self.grad_dtype not in (dtype, torch.float32):
            gradient = "" if self.grad_dtype == dtype else f" with a gradient of {self.grad_dtype}"
            raise UsageError(
                f"'{self.name}' is of {dtype}{gradient}, but Hearsay averages only float32, "
                "float16 and bfloat16"
            )

    def _describe(self) -> hearsay.Tensor:
        part = local(self.tensor)
        description = describe(self.name, part, self.kind)
        if part is not self.tensor:
            from hearsay.torch import distributed

            description.slice_of = distributed.slice_of(self.tensor)
        return description

    def add(self, session: Session) -> None:
        if self.kind == Kind.PARAMETER:
            self.description.flags |= Flags.LATE_GRAD
            if self.grad_dtype != self.tensor.dtype:
                self.description.flags |= Flags.FLOAT32_GRAD
        session.add_tensor(self.description)
        for name in self.names[1:]:
            session.add_tensor(hearsay.Tensor(name, tied_to=self.name))

    def follow(self, session: Session) -> None:
        """Tells the session where the tensor is now, or raises UsageError if it cannot follow."""
        tensor = self.slots[0].tensor
        if tensor is None or (self.kind == Kind.PARAMETER and tensor is not self.tensor):
            raise UsageError(
                f"'{self.name}' was replaced or removed after attach. Build the whole model first"
            )
        if _form_of(tensor) != self._form:
            raise UsageError(
                f"'{self.name}' was {self._form} at attach, and is now {_form_of(tensor)}. Call "
                "model.to() before attach, and give a cache that grows persistent=False"
            )
        for slot in self.slots[1:]:
            if slot.tensor is None or local(slot.tensor).data_ptr() != local(tensor).data_ptr():
                raise UsageError(
                    f"'{slot.path}' was tied to '{self.name}' at attach, and is not now"
                )
        self.tensor, self.strides = tensor, local(tensor).stride()
        self.description = self._describe()
        session.move_tensor(self.description)

    def move_gradient(self, session: Session, address: int) -> None:
        """The allocator often reuses the last step's address, which spares the call."""
        if address != self.description.grad:
            self.description.grad = address
            session.move_tensor(self.description)


def _form_of(tensor: Tensor) -> str:
    """What a move cannot change, in words."""
    return f"{tensor.dtype} {list(tensor.shape)} on {tensor.device}"


def _sample_of(tensor: Tensor) -> list[float]:
    part = local(tensor).detach()
    if not part.is_floating_point() or part.dtype not in TYPES:
        return []
    return part.take(torch.arange(min(part.numel(), _SAMPLE_SIZE), device=part.device)).tolist()


class Model:
    """The tensors of `module`. `trained` lists those that required gradients at attach."""

    def __init__(self, module: nn.Module, replica: Replica | None) -> None:
        self.module, self._replica = module, replica
        names, entries = _list_names(module), dict[int, Entry]()
        for slot in _list_slots(module):
            key = id(slot.tensor)
            if key in entries:
                entries[key].slots.append(slot)
            else:
                entries[key] = Entry(slot, names.get(key, [slot.path]))
        self.entries = list(entries.values())
        self.trained = [e for e in self.entries if e.kind == Kind.PARAMETER]
        self._frozen = [e for e in self.entries if e.kind == Kind.CONSTANT]
        if not self.trained:
            raise UsageError("no parameter of the model requires a gradient")
        self.gpu = next((e.tensor.device for e in self.entries if e.tensor.is_cuda), None)

        self._slots = [(entry, slot) for entry in self.entries for slot in entry.slots]
        self._tables = [slot.table for _, slot in self._slots]
        self._keys = [slot.key for _, slot in self._slots]
        self._frozen_tensors = [entry.tensor for entry in self._frozen]
        self._addresses = self._read_addresses()
        self._stream = 0

    def start(self, session: Session) -> None:
        self._session = session
        for entry in self.entries:
            entry.add(session)
        self.follow_stream()
        session.start()
        self._samples = [_sample_of(entry.tensor) for entry in self._frozen]
        self._versions = self.versions()

    def follow_stream(self) -> None:
        """Orders the session's next work on a GPU after that of PyTorch's current stream."""
        if self.gpu is not None:
            stream = torch.cuda.current_stream(self.gpu).cuda_stream
            if stream != self._stream:
                self._session.set_stream(stream)
                self._stream = stream

    def _read_addresses(self) -> list[int]:
        """This runs in every step, so no Python code runs for each tensor of a plain model."""
        tensors = map(getitem, self._tables, self._keys)
        try:
            return list(map(Tensor.data_ptr, map(local, tensors) if self._replica else tensors))
        except (KeyError, TypeError):  # a tensor is gone, which `Entry.follow` will report
            return [-1] * len(self._keys)

    def refresh(self) -> None:
        """Makes the session's view of the tensors current."""
        if self._replica:
            self._replica.reshard()
        self.follow_stream()
        addresses = self._read_addresses()
        if addresses != self._addresses:
            for (entry, _), new, old in zip(self._slots, addresses, self._addresses, strict=True):
                if new != old:
                    entry.follow(self._session)
            self._addresses = addresses
        if any(map(_requires_grad, self._frozen_tensors)):
            name = next(entry.name for entry in self._frozen if entry.tensor.requires_grad)
            raise UsageError(
                f"'{name}' was frozen at attach, so it is a constant that the ranks never mix. To "
                "train it later, let it require a gradient at attach, and freeze it after that"
            )

    # ---- Checks that are too slow for every step ----

    def checksum(self) -> float:
        """The sum of the magnitudes of a few values of each trained tensor."""
        return sum(abs(value) for entry in self.trained for value in _sample_of(entry.tensor))

    def versions(self) -> list[int]:
        """PyTorch counts the writes to each trained tensor."""
        return [entry.tensor._version for entry in self.trained]

    def warn_if_overwritten(self) -> None:
        """Call it before the first update."""
        for entry, version in zip(self.trained, self._versions, strict=True):
            if entry.tensor._version != version:
                warnings.warn(
                    f"'{entry.name}' was changed after attach. That undoes a resume, and the "
                    "algorithm takes it for training. Load or initialise weights before attach",
                    stacklevel=2,
                )
                return

    def check_whole(self) -> None:
        """Raises UsageError if a checkpoint would not hold the model that the program has now."""
        known = {(id(slot.table), slot.key) for _, slot in self._slots}
        for slot in _list_slots(self.module):
            if (id(slot.table), slot.key) not in known:
                raise UsageError(
                    f"'{slot.path}' became part of the model after attach, so it is neither mixed "
                    "nor saved. Build the whole model first"
                )
        for entry, sample in zip(self._frozen, self._samples, strict=True):
            if repr(_sample_of(entry.tensor)) != repr(sample):  # a NaN equals nothing as a number
                warnings.warn(
                    f"'{entry.name}' is frozen, and yet it has changed. Only one rank's copy of it "
                    "is saved. Keep a moving average outside the model, and pass it in `state`",
                    stacklevel=2,
                )
                return
