"""Keeps a DataLoader's workers alive when a pre-emption signals every process of the job.

A worker would die of SIGTERM or SIGUSR1, and PyTorch would then raise an error in the rank before
it could save. So workers block both signals. A thread takes them instead, and obeys only the
SIGTERM by which the rank itself ends a worker.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.utils.data import DataLoader, dataloader
from torch.utils.data._utils import worker

from hearsay.torch._patches import patched

_SIGNALS = {signal.SIGTERM, signal.SIGUSR1}


@contextmanager
def protect_workers() -> Iterator[None]:
    """Protects the workers that start within the context."""
    if any(child.daemon for child in multiprocessing.active_children()):
        warnings.warn(
            "worker processes were started before attach, so a pre-emption that signals them too "
            "ends the run unsaved. Start iterating over a DataLoader after attach",
            stacklevel=2,
        )
    with patched(dataloader._MultiProcessingDataLoaderIter, "__init__", _start_workers):
        yield


def _start_workers(start: Callable[..., None], iterator: object, loader: DataLoader[Any]) -> None:
    """A worker inherits the blocked signals, so it is safe while it starts, and in every thread.
    A fork server must not inherit them, since it has other children too."""
    method = (loader.multiprocessing_context or multiprocessing).get_start_method()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, () if method == "forkserver" else _SIGNALS)
    usual_loop, worker._worker_loop = worker._worker_loop, _run_worker
    try:
        start(iterator, loader)
    finally:
        worker._worker_loop = usual_loop
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _run_worker(*args: Any, _loop: Callable[..., None] = worker._worker_loop, **kw: Any) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    threading.Thread(target=_take_signals, daemon=True).start()
    _loop(*args, **kw)


def _take_signals() -> None:
    rank = multiprocessing.parent_process()
    while True:
        received = signal.sigwaitinfo(_SIGNALS)
        if received.si_signo == signal.SIGTERM and rank and received.si_pid == rank.pid:
            os._exit(0)
