"""An exception for each error status of the C library, and checks of what C could not see."""

from __future__ import annotations

import operator
import os

from hearsay._abi import Status, lib


class Error(Exception):
    """A call to Hearsay has failed. Unless a subclass says otherwise, only `close` remains."""


class UsageError(Error, ValueError):
    """A bad argument, or a call out of order. The session goes on."""


class ConfigError(Error):
    """A fault in the experiment file, an override or the launch environment."""


class MismatchError(Error):
    """The ranks disagree on settings, tensors or calls."""


class PeerError(Error):
    """Another rank is absent, dead, stalled or gone."""


class ResourceError(Error):
    """A failure of memory, files, the fabric or a device: HEARSAY_ERROR_SYSTEM."""


class PoisonError(Error):
    """A rank has a NaN or an Inf, which it did not send."""


class CutShortError(Error):
    """The loss of a rank aborted a collective. The session goes on."""


class CancelledError(Error):
    """The session was cancelled, by `Session.cancel` or by Ctrl-C during a wait."""


_CLASSES: dict[int, type[Error]] = {
    Status.ERROR_USAGE: UsageError,
    Status.ERROR_CONFIG: ConfigError,
    Status.ERROR_MISMATCH: MismatchError,
    Status.ERROR_PEER: PeerError,
    Status.ERROR_SYSTEM: ResourceError,
    Status.ERROR_POISON: PoisonError,
    Status.ERROR_CUT_SHORT: CutShortError,
    Status.ERROR_CANCELLED: CancelledError,
}


def last_error(status: int) -> Error:
    """Returns the exception for the call that has just failed on this thread."""
    return _CLASSES.get(status, Error)(lib.last_error().decode(errors="replace"))


def c_string(text: str | os.PathLike[str]) -> bytes:
    """C would take a NUL for the end, and drop the rest in silence."""
    if not isinstance(text, str | bytes | os.PathLike):
        raise UsageError(f"{text!r:.60} is a {type(text).__name__}, where a string or path belongs")
    encoded = os.fsencode(text)
    if 0 in encoded:
        raise UsageError(f"{text!r:.60} has a NUL character")
    return encoded


def c_natural(value: int, what: str, bits: int = 31) -> int:
    """ctypes would wrap a number that does not fit, in silence."""
    number = operator.index(value)
    if not 0 <= number < 1 << bits:
        raise UsageError(f"{what} cannot be {number}")
    return number
