"""Makes Ctrl-C end a wait in the C library.

Python runs a signal's handler only when the main thread is back from C. But it writes the signal's
number to the wakeup descriptor at once. A thread reads that, and cancels the calls that are
waiting; as they return, Python's own handler raises KeyboardInterrupt. No handler is replaced, and
a call pays only for reading the clock.
"""

from __future__ import annotations

import os
import signal
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress

# A call that ends by itself within these seconds is not cancelled, so its session stays usable.
_PATIENCE = 0.2

_SO_TIMESTAMP = 29  # Linux's number, which the socket module lacks
_TIMEVAL = struct.Struct("@ll")


class Watcher:
    """Calls `cancel(t)` if Python is to raise KeyboardInterrupt for a signal of the time t.

    The kernel stamps that time. This thread may hear of a signal only after the program has caught
    the exception and begun another call, such as `finish`, which must then be left alone.
    """

    def __init__(self, cancel: Callable[[float], None]) -> None:
        self._cancel = cancel
        self._writer: socket.socket | None = None
        self._previous = -1  # the program's own wakeup descriptor, which still gets every signal

    def arm(self) -> None:
        """Only the main thread may set the wakeup descriptor, so on others this does nothing."""
        if threading.current_thread() is not threading.main_thread():
            return
        if not self._writer:
            reader, self._writer = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
            reader.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)
            self._writer.setblocking(False)
            threading.Thread(target=self._watch, args=[reader], name="hearsay", daemon=True).start()
        previous = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        if previous != self._writer.fileno():
            self._previous = previous

    def disarm(self) -> None:
        if self._writer and threading.current_thread() is threading.main_thread():
            current = signal.set_wakeup_fd(-1)
            with suppress(OSError, ValueError):  # the program has closed its descriptor
                signal.set_wakeup_fd(
                    self._previous if current == self._writer.fileno() else current
                )

    def leave_to_parent(self) -> None:
        """A forked child has no such thread, and its signals are not its parent's."""
        self.disarm()
        if self._writer:
            self._writer.close()
            self._writer = None

    def _watch(self, reader: socket.socket) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while True:
            number, stamps, _, _ = reader.recvmsg(1, socket.CMSG_SPACE(_TIMEVAL.size))
            if self._previous != -1:
                with suppress(OSError):
                    os.write(self._previous, number)
            if signal.getsignal(number[0]) is signal.default_int_handler:
                seconds, microseconds = (
                    _TIMEVAL.unpack(stamps[0][2]) if stamps else (time.time(), 0)
                )
                time.sleep(_PATIENCE)
                self._cancel(seconds + (microseconds + 1) / 1e6)
