"""Hearsay keeps the model replicas of a training program together, with little communication.

`Session` is the C library's session, call for call. For PyTorch, `hearsay.torch.attach` makes those
calls from an ordinary training loop, and `hearsay.transformers` does so for a `Trainer`.
"""

from hearsay._abi import Due, Flags, Kind, Operation, Type
from hearsay._collectives import Request
from hearsay._errors import (
    CancelledError,
    ConfigError,
    CutShortError,
    Error,
    MismatchError,
    PeerError,
    PoisonError,
    ResourceError,
    UsageError,
)
from hearsay._session import Session
from hearsay._tensor import Tensor

__all__ = [
    "CancelledError",
    "ConfigError",
    "CutShortError",
    "Due",
    "Error",
    "Flags",
    "Kind",
    "MismatchError",
    "Operation",
    "PeerError",
    "PoisonError",
    "Request",
    "ResourceError",
    "Session",
    "Tensor",
    "Type",
    "UsageError",
]
