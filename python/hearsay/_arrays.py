"""NumPy's arrays and PyTorch's tensors as the contiguous host memory that a collective takes.

Neither library is imported here: a program that has such an array has imported its library.
"""

from __future__ import annotations

import ctypes
import math
import sys
from abc import ABC, abstractmethod
from typing import Any

from hearsay._abi import Type
from hearsay._errors import UsageError

_TYPES = {"uint8" if t is Type.BYTES else t.name.lower(): t for t in Type}


def type_of(dtype: object) -> Type:
    """A NumPy type of the other byte order prints as '>f4', and so is refused."""
    name = str(dtype).removeprefix("torch.")
    if name not in _TYPES:
        raise UsageError(f"Hearsay has no type {name}. Convert the data, or view it as uint8")
    return _TYPES[name]


class Buffer(ABC):
    """The program's array itself if its layout allows, and otherwise a copy."""

    address: int

    def __init__(self, array: Any) -> None:
        self.array = array
        self.type = type_of(array.dtype)
        self.shape: tuple[int, ...] = tuple(array.shape)
        self.count = math.prod(self.shape)

    @abstractmethod
    def write_back(self) -> None:
        """Gives the program's array what the library has written at `address`."""

    @abstractmethod
    def copy_of(self, address: int | None, shape: tuple[int, ...], indices: bool = False) -> Any:
        """Returns a new array of the same library, device and type, or else of int64 indices."""


def _refuse_overlap(shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
    if 0 not in shape and any(n > 1 and s == 0 for n, s in zip(shape, strides, strict=True)):
        raise UsageError("the collective works in place, but elements share memory. Pass a copy")


class _NumpyBuffer(Buffer):
    def __init__(self, array: Any, is_written: bool) -> None:
        super().__init__(array)
        if is_written:
            _refuse_overlap(self.shape, array.strides)
            if not array.flags.writeable:
                raise UsageError("the collective works in place, but the array is read-only")
        is_plain = array.flags.c_contiguous and array.flags.aligned
        self._plain = array if is_plain else array.copy(order="C")
        self.address = self._plain.ctypes.data

    def write_back(self) -> None:
        if self._plain is not self.array:
            self.array[...] = self._plain

    def copy_of(self, address: int | None, shape: tuple[int, ...], indices: bool = False) -> Any:
        copy = sys.modules["numpy"].empty(shape, "int64" if indices else self.array.dtype)
        ctypes.memmove(copy.ctypes.data, address or 0, copy.nbytes)
        return copy


class _TorchBuffer(Buffer):
    """PyTorch makes the copies of a device's tensor, so they are ordered on its current stream."""

    def __init__(self, tensor: Any, is_written: bool) -> None:
        self._torch = torch = sys.modules["torch"]
        is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        if is_wrapper or tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
            raise UsageError(
                "a collective needs a dense tensor with memory of its own, and not a sparse, "
                "nested or meta tensor, or a wrapper such as DTensor"
            )
        super().__init__(tensor)
        if is_written:
            _refuse_overlap(self.shape, tensor.stride())
        self._own = tensor.detach()
        self._plain = self._own.resolve_neg().contiguous().cpu()
        self.address = self._plain.data_ptr()

    def write_back(self) -> None:
        if self._plain is not self._own:
            with self._torch.inference_mode(self._own.is_inference()):
                self._own.copy_(self._plain)

    def copy_of(self, address: int | None, shape: tuple[int, ...], indices: bool = False) -> Any:
        dtype = self._torch.int64 if indices else self._own.dtype
        copy = self._torch.empty(shape, dtype=dtype, device="cpu")
        ctypes.memmove(copy.data_ptr(), address or 0, copy.nbytes)
        return copy.to(self._own.device)


def buffer_of(array: object, is_written: bool = False) -> Buffer:
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if numpy and isinstance(array, numpy.ndarray):
        return _NumpyBuffer(array, is_written)
    if torch and isinstance(array, torch.Tensor):
        return _TorchBuffer(array, is_written)
    raise UsageError(
        f"a collective needs a NumPy array or a PyTorch tensor, not a {type(array).__name__}. "
        "For plain numbers there is `average`"
    )
