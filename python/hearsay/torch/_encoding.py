"""Turns what a `state_dict` returns into JSON and a list of tensors, and back.

Nothing is pickled, so loading a checkpoint runs no code from it. None, booleans, numbers, strings
and lists stand for themselves. Any other value is an object with one key, which names its type:

    {"tuple": [1, 2]}    {"dict": [[KEY, VALUE], ...]}    {"bytes": "00ff"}
    {"tensor": {"name": ..., "dtype": "float32", "shape": [2, 3], "order": [0, 1], "cuda": false}}

Stored checkpoints hold this encoding, so it may gain types but never change.
"""

from __future__ import annotations

import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hearsay import UsageError
from hearsay.torch._tensors import as_bytes, check_memory, local

_SEQUENCES: dict[str, type] = {"size": torch.Size, "tuple": tuple, "set": set, "frozen": frozenset}
_MAPPINGS: dict[str, type] = {"counter": Counter, "ordered": OrderedDict, "dict": dict}


@dataclass
class Slice:
    """What a DTensor is decoded as: this rank's part. Its owner knows how it was placed."""

    part: Tensor


def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _dtype_named(name: str) -> torch.dtype:
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"PyTorch has no type '{name}'")
    return dtype


class Encoder:
    """`store` gets each tensor, contiguous, with its path. It returns the tensor's name."""

    def __init__(self, store: Callable[[str, Tensor], str], takes_slices: bool = False) -> None:
        self._store, self._takes_slices = store, takes_slices

    def encode(self, value: Any, path: str) -> Any:
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(value, numpy.ndarray | numpy.generic):
            return self._encode_array(value, path, isinstance(value, numpy.generic))
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Tensor):
            return self._encode_tensor(value, path)
        if isinstance(value, list):
            return [self.encode(item, f"{path}/{i}") for i, item in enumerate(value)]
        for tag, sequence in _SEQUENCES.items():
            if isinstance(value, sequence):
                return {tag: self.encode([*value], path)}  # type: ignore[misc]
        if isinstance(value, Mapping):
            tag = next(
                (t for t, mapping in _MAPPINGS.items() if isinstance(value, mapping)), "dict"
            )
            items = value.items()
            return {tag: [[self.encode(k, path), self.encode(v, f"{path}/{k}")] for k, v in items]}
        if isinstance(value, deque):
            return {"deque": [self.encode(list(value), path), value.maxlen]}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, torch.dtype):
            return {"dtype": _name_of(value)}
        if isinstance(value, torch.device):
            return {"device": str(value)}
        raise UsageError(
            f"cannot save '{path}', which is a {type(value).__name__}. A state_dict may hold only "
            "tensors, NumPy arrays, numbers, strings, bytes, and containers of those"
        )

    def _encode_array(self, array: Any, path: str, is_scalar: bool) -> Any:
        if array.dtype.kind not in "biufcSU":
            raise UsageError(f"cannot save '{path}', which is a NumPy array of {array.dtype}")
        data = torch.from_numpy(sys.modules["numpy"].array(array).reshape(-1).view("u1"))
        shape = None if is_scalar else array.shape
        return {"array": [array.dtype.str, shape, self._encode_tensor(data, path)]}

    def _encode_tensor(self, tensor: Tensor, path: str) -> Any:
        part = local(tensor)
        if part is not tensor:
            if not self._takes_slices:
                raise UsageError(f"cannot save '{path}', which is a DTensor. Give its to_local()")
            return {"slice": self._encode_tensor(part, path)}
        if tensor.is_sparse:
            parts = [tensor._indices(), tensor._values(), list(tensor.shape), tensor.is_coalesced()]
            return {"sparse": self.encode(parts, path)}
        check_memory(path, tensor)
        name = self._store(path, tensor.detach().resolve_conj().resolve_neg().contiguous())
        layout = {"shape": tensor.shape, "order": tensor.dim_order(), "cuda": tensor.is_cuda}
        return {"tensor": {"name": name, "dtype": _name_of(tensor.dtype), **layout}}


class Decoder:
    """`load(name, dtype, shape)` returns a stored tensor, contiguous and on the host. A tensor that
    was on a GPU goes to `gpu`, if there is one."""

    def __init__(
        self, load: Callable[[str, torch.dtype, list[int]], Tensor], gpu: torch.device | None
    ) -> None:
        self._load, self._gpu = load, gpu

    def decode(self, node: Any) -> Any:
        """Raises ValueError if the node is malformed."""
        try:
            return self._decode(node)
        except (TypeError, LookupError, AttributeError, OverflowError, RuntimeError) as error:
            raise ValueError(f"{type(error).__name__}: {error}") from error

    def _decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self._decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        [(tag, content)] = node.items()
        if tag == "tensor":
            return self._decode_tensor(**content)
        content = self._decode(content)
        if tag in _SEQUENCES:
            return _SEQUENCES[tag](content)
        if tag in _MAPPINGS:
            return _MAPPINGS[tag](dict(content))
        if tag not in _BUILDERS:
            raise ValueError(f"the type '{tag}' is unknown")
        return _BUILDERS[tag](content)

    def _decode_tensor(
        self, name: str, dtype: str, shape: list[int], order: list[int], cuda: bool
    ) -> Tensor:
        """A fused optimiser needs its state in the memory order of the parameter."""
        tensor = self._load(name, _dtype_named(dtype), shape)
        if order != list(range(tensor.ndim)):
            ordered = torch.empty_permuted(shape, order, dtype=tensor.dtype, device="cpu")
            tensor = ordered.copy_(tensor)
        return tensor.to(self._gpu) if cuda and self._gpu else tensor


def _build_array(content: list[Any]) -> Any:
    dtype, shape, data = content
    if not isinstance(dtype, str) or dtype[1:2] not in tuple("biufcSU"):
        raise ValueError(f"an array cannot have the type {dtype!r}")
    array = as_bytes(data).numpy().view(dtype)
    return array[0] if shape is None else array.reshape(shape)


def _build_sparse(content: list[Any]) -> Tensor:
    indices, values, shape, is_coalesced = content
    return torch.sparse_coo_tensor(
        indices, values, shape, check_invariants=True, is_coalesced=is_coalesced
    )


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "deque": lambda content: deque(*content),
    "bytes": bytes.fromhex,
    "dtype": _dtype_named,
    "device": torch.device,
    "array": _build_array,
    "sparse": _build_sparse,
    "slice": Slice,
}
