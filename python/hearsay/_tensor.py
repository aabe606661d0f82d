"""A tensor as the C library takes it: addresses, and a description."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import pointer
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hearsay import _abi
from hearsay._abi import Flags, Kind, Type
from hearsay._arrays import type_of
from hearsay._errors import UsageError, c_string

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(slots=True)
class Tensor:
    """The fields of `hearsay_tensor`. For NumPy's arrays, `from_numpy` fills them in.

    `data`, `grad` and `master` are addresses, or 0 for none. Strides are in elements, and
    `slice_of` is the shape of the whole and this slice's offset. The session holds on to `owner`,
    which may be anything, for as long as it may touch that memory.
    """

    name: str
    data: int = 0
    grad: int = 0
    count: int = 0
    type: Type = Type.FLOAT32
    kind: Kind = Kind.PARAMETER
    shape: Sequence[int] = ()
    master: int = 0
    flags: Flags = Flags(0)
    strides: Sequence[int] | None = None
    slice_of: tuple[Sequence[int], Sequence[int]] | None = None
    tied_to: str | None = None
    owner: object = field(default=None, repr=False, compare=False)

    @staticmethod
    def from_numpy(
        name: str,
        data: NDArray[Any],
        grad: NDArray[Any] | None = None,
        *,
        kind: Kind = Kind.PARAMETER,
        master: NDArray[Any] | None = None,
        flags: Flags = Flags(0),  # noqa: B008
    ) -> Tensor:
        """Describes arrays that the program changes in place: `w -= x`, never `w = w - x`."""
        import numpy as np

        arrays = {"data": data, "grad": grad, "master": master}
        for role, array in arrays.items():
            if array is None:
                continue
            what = f"`{role}` of '{name}'"
            if not isinstance(array, np.ndarray):
                raise UsageError(f"{what} is a {type(array).__name__}, and not a NumPy array")
            if not array.flags.writeable:
                raise UsageError(f"{what} is read-only, but Hearsay writes to it")
            if array.shape != data.shape or _strides(what, array) != _strides(what, data):
                raise UsageError(f"{what} must have the shape and the strides of `data`")
        element = type_of(data.dtype)
        if grad is not None and grad.dtype != data.dtype:
            if grad.dtype != np.float32 or element not in (Type.FLOAT16, Type.BFLOAT16):
                raise UsageError(f"'{name}' is {data.dtype}, but its gradient is {grad.dtype}")
            flags |= Flags.FLOAT32_GRAD
        if master is not None and master.dtype != np.float32:
            raise UsageError(f"`master` of '{name}' is {master.dtype}, but it must be float32")
        return Tensor(
            name,
            data.ctypes.data,
            0 if grad is None else grad.ctypes.data,
            data.size,
            element,
            kind,
            data.shape if data.size else (),
            0 if master is None else master.ctypes.data,
            flags if data.ndim else flags | Flags.SCALAR,
            _strides(name, data),
            owner=arrays,
        )


def _strides(what: str, array: NDArray[Any]) -> list[int] | None:
    """Returns None for row-major order. The stride of a dimension of length 1 means nothing."""
    if array.flags.c_contiguous:
        return None
    size = array.itemsize
    strides = [s if n > 1 else size for s, n in zip(array.strides, array.shape, strict=True)]
    if any(stride <= 0 or stride % size for stride in strides):
        raise UsageError(f"{what} has the strides {array.strides}, in bytes. Pass a copy")
    return [stride // size for stride in strides]


def _dimensions(name: str, values: Sequence[int]) -> Any:
    if len(values) > _abi.MAX_DIMENSIONS:
        raise UsageError(
            f"'{name}' has {len(values)} dimensions, but at most {_abi.MAX_DIMENSIONS} are allowed"
        )
    if len(values) and min(values) < 0:
        raise UsageError(f"'{name}' has a negative length, stride or offset in {tuple(values)}")
    return _abi.Dimensions(*values)


def to_struct(t: Tensor) -> _abi.Tensor:
    """A program may move every gradient in every step, so unused fields must cost nothing."""
    if t.count < 0:
        raise UsageError(f"'{t.name}' cannot have {t.count} elements")
    struct = _abi.Tensor(c_string(t.name), t.data, t.grad, t.count, t.type, t.kind)
    if t.shape:
        struct.shape = _dimensions(t.name, t.shape)
    if t.master:
        struct.master = t.master
    if t.flags:
        struct.flags = t.flags
    if t.strides is not None:
        if t.shape and len(t.strides) != len(t.shape):
            raise UsageError(f"'{t.name}' needs a stride for each of its {len(t.shape)} dimensions")
        struct.strides = _dimensions(t.name, t.strides)
    if t.slice_of is not None:
        struct.slice_of = pointer(_abi.Whole(*(_dimensions(t.name, v) for v in t.slice_of)))
    if t.tied_to is not None:
        struct.tied_to = c_string(t.tied_to)
    return struct
