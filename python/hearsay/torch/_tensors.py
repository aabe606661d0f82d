"""A PyTorch tensor as the library takes it."""

from __future__ import annotations

import torch
from torch import Tensor, nn

import hearsay
from hearsay import Flags, Kind, Type, UsageError

TYPES = {
    torch.float32: Type.FLOAT32,
    torch.float16: Type.FLOAT16,
    torch.bfloat16: Type.BFLOAT16,
    torch.uint8: Type.BYTES,
    torch.float64: Type.FLOAT64,
    torch.int32: Type.INT32,
    torch.int64: Type.INT64,
    torch.bool: Type.BOOL,
    torch.int8: Type.INT8,
    torch.int16: Type.INT16,
}


def local(tensor: Tensor) -> Tensor:
    """Returns this rank's slice of a DTensor, and any other tensor itself."""
    if type(tensor) in (Tensor, nn.Parameter) or not has_process_group():
        return tensor
    from hearsay.torch import distributed

    return distributed.local(tensor)


def has_process_group() -> bool:
    """Without one there is no DDP and no DTensor, and the slow import of both is spared."""
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def check_memory(name: str, tensor: Tensor) -> None:
    """Raises UsageError unless the tensor's values are at its `data_ptr`."""
    if nn.parameter.is_lazy(tensor):
        problem = "is not initialised yet. Run the lazy module once before attach"
    elif tensor.device.type not in ("cpu", "cuda"):
        problem = f"is on the device '{tensor.device}', but Hearsay needs it on the CPU or CUDA"
    elif tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        problem = "is sparse, nested or quantised, but Hearsay needs a dense tensor"
    elif tensor.numel() > 0 and tensor.data_ptr() == 0:
        problem = f"is a {type(tensor).__name__} with no memory of its own"
    else:
        return
    raise UsageError(f"'{name}' {problem}")


def as_bytes(tensor: Tensor) -> Tensor:
    """Returns the bytes of a contiguous tensor, in the same memory."""
    return tensor.detach().as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def describe(name: str, tensor: Tensor, kind: Kind) -> hearsay.Tensor:
    """The description keeps the memory alive, even if the program assigns to `tensor.data`. A type
    that the library lacks, such as a complex one, is given as bytes."""
    check_memory(name, tensor)
    if tensor.dtype not in TYPES:
        if not tensor.is_contiguous():
            raise UsageError(f"'{name}' is of {tensor.dtype}, so it must be contiguous")
        tensor = as_bytes(tensor)
    count = tensor.numel()
    return hearsay.Tensor(
        name,
        data=tensor.data_ptr() if count else 0,
        count=count,
        type=TYPES[tensor.dtype],
        kind=kind,
        shape=tuple(tensor.shape),
        flags=Flags.MOVABLE if tensor.ndim else Flags.MOVABLE | Flags.SCALAR,
        strides=None if tensor.is_contiguous() else tensor.stride(),
        owner=tensor.detach(),
    )
