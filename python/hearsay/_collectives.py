"""The named collectives of hearsay/collectives.h, for NumPy's arrays and PyTorch's tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from ctypes import c_double, c_int, c_size_t, c_void_p, pointer
from typing import Any, Literal, TypeVar, cast

from hearsay import _abi
from hearsay._abi import Operation, Type, lib
from hearsay._arrays import Buffer, buffer_of
from hearsay._errors import Error, UsageError, c_natural, c_string
from hearsay._handle import Handle

Array = TypeVar("Array")
Reduction = Literal["sum", "mean", "min", "max"]
Ranks = Sequence[int] | None

_REDUCTIONS = {reduction.name.lower(): reduction for reduction in _abi.Reduction}


class Request:
    """A collective that has begun. Leave its data alone until it has ended."""

    counts: list[int]
    """Once a collective with a result has ended: how many elements came from each member."""

    def __init__(
        self,
        handle: Handle,
        collective: _abi.Collective,
        members: int,
        buffers: Sequence[Buffer],
        is_written: bool,
        has_result: bool,
    ) -> None:
        self._handle, self._buffers = handle, buffers
        self._operation = collective.operation
        self._is_written, self._has_result = is_written, has_result
        self._pointer = c_void_p()
        self._result = _abi.Result(counts=(c_size_t * members)())
        self._value: Any = None
        self._error: Error | None = None
        self.counts = [0] * members
        if has_result:
            collective.result = pointer(self._result)
        handle.owners[self] = self  # the program may drop the request and its data
        try:
            handle.call(lib.begin, collective, self._pointer)
        except Error:
            handle.owners.pop(self, None)
            raise
        self._has_ended = False

    def poll(self) -> bool:
        """Returns whether the collective has ended. It never waits for another rank."""
        self._advance(self._handle.step, lib.poll)
        return self._has_ended

    def wait(self) -> Any:
        """Returns what the session's method for this operation returns."""
        self._advance(self._handle.wait, lib.wait)
        return self._value

    def _advance(self, call: Callable[..., bool], function: Callable[..., int]) -> None:
        if self._error:
            raise self._error
        if self._has_ended:
            return
        try:
            call(function, self._pointer)
        except Error as error:
            if not self._pointer:
                self._error = error
                self._release()
            raise
        except BaseException:
            # KeyboardInterrupt has taken the place of the call's status.
            if not self._pointer:
                self._error = UsageError("the wait for this collective was interrupted")
            raise
        if not self._pointer:
            self._value = self._deliver()
            self._has_ended = True
            self._release()

    def _deliver(self) -> Any:
        if not self._buffers:
            return None
        data, result = self._buffers[0], self._result
        if self._is_written:
            data.write_back()
        if not self._has_result:
            return data.array if self._operation < Operation.BARRIER else None
        self.counts = result.counts[: len(self.counts)]
        if self._operation != Operation.SPARSE_ALLREDUCE:
            return data.copy_of(result.data, (result.count,))
        indices = data.copy_of(result.indices, (result.count,), indices=True)
        return indices, data.copy_of(result.data, (result.count, *data.shape[1:]))

    def _release(self) -> None:
        if self._has_result:
            self._handle.notify(lambda session: lib.free_result(session, self._result))
        self._buffers = ()
        self._handle.owners.pop(self, None)


def _for_each_member(values: Sequence[Any], what: str, members: int) -> Sequence[Any]:
    if len(values) != members:
        raise UsageError(f"there are {len(values)} {what}, but {members} members")
    return values


def _describe_rows(collective: _abi.Collective, rows: Buffer, indices: Buffer) -> None:
    if indices.type != Type.INT64 or not rows.shape or indices.shape != rows.shape[:1]:
        raise UsageError(
            f"rows of the shape {rows.shape} need an int64 index each, but the indices are "
            f"{indices.array.dtype} of the shape {indices.shape}"
        )
    collective.indices, collective.count = indices.address, indices.count
    collective.row = math.prod(rows.shape[1:])
    if collective.row == 0:
        raise UsageError(f"rows of the shape {rows.shape} have no elements")


class Collectives:
    """The part of `Session` that runs collectives.

    Ranks match a collective by its `name` and its `ranks`: the members in ascending order, by
    default all. An operation either works in place and returns `data`, or returns a new array of
    one dimension, with the library, type and device of `data`. Counts are of elements.
    """

    _handle: Handle
    _rank: int
    _size: int

    def begin(
        self,
        operation: Operation,
        name: str,
        data: object = None,
        *,
        reduction: Reduction = "sum",
        root: int = 0,
        ranks: Ranks = None,
        counts: Sequence[int] | None = None,
        weights: Sequence[float] | None = None,
        indices: object = None,
    ) -> Request:
        """Begins any of the collectives below, without waiting. `root` is also a send's peer."""
        if reduction not in _REDUCTIONS:
            raise UsageError(f"the reduction is {reduction!r}, not one of {list(_REDUCTIONS)}")
        operation = Operation(operation)
        c = _abi.Collective(operation, c_string(name), reduction=_REDUCTIONS[reduction])
        c.root = c_natural(root, "the root")
        members = self._size if ranks is None else len(ranks)
        if ranks is not None:
            c.ranks = (c_int * members)(*(c_natural(rank, "a rank") for rank in ranks))
            c.rank_count = members
        if counts is not None:
            sizes = [c_natural(count, "a count", bits=63) for count in counts]
            c.counts = (c_size_t * members)(*_for_each_member(sizes, "counts", members))
        if weights is not None:
            c.weights = (c_double * members)(*_for_each_member(weights, "weights", members))

        is_root = self._rank == root
        is_written = {
            Operation.ALLREDUCE: True,
            Operation.REDUCE: is_root,
            Operation.BROADCAST: not is_root,
            Operation.NEIGHBOUR_MEAN: True,
        }.get(operation, False)
        has_result = {Operation.GATHER: is_root, Operation.SEND: False}.get(
            operation, operation > Operation.BARRIER
        )
        buffers = [] if operation == Operation.BARRIER else [buffer_of(data, is_written)]
        if buffers:
            c.data, c.count, c.type = buffers[0].address, buffers[0].count, buffers[0].type
        if operation == Operation.RECEIVE or (operation == Operation.SCATTER and not is_root):
            c.data, c.count = None, 0
        if operation == Operation.SPARSE_ALLREDUCE:
            buffers.append(buffer_of(indices))
            _describe_rows(c, *buffers)
        return Request(self._handle, c, members, buffers, is_written, has_result)

    def _run(self, operation: Operation, name: str, data: Array, **fields: Any) -> Array:
        return cast(Array, self.begin(operation, name, data, **fields).wait())

    def allreduce(
        self, name: str, data: Array, reduction: Reduction = "sum", *, ranks: Ranks = None
    ) -> Array:
        """Replaces `data` by its reduction over the members."""
        return self._run(Operation.ALLREDUCE, name, data, reduction=reduction, ranks=ranks)

    def reduce(
        self,
        name: str,
        data: Array,
        reduction: Reduction = "sum",
        *,
        root: int = 0,
        ranks: Ranks = None,
    ) -> Array:
        """Replaces the root's `data` by the reduction. The others' stays."""
        return self._run(Operation.REDUCE, name, data, reduction=reduction, root=root, ranks=ranks)

    def broadcast(self, name: str, data: Array, *, root: int = 0, ranks: Ranks = None) -> Array:
        """Replaces `data` by the root's."""
        return self._run(Operation.BROADCAST, name, data, root=root, ranks=ranks)

    def neighbour_mean(
        self, name: str, data: Array, weights: Sequence[float], *, ranks: Ranks = None
    ) -> Array:
        """Replaces `data` by the sum of weights[i] times member i's data."""
        return self._run(Operation.NEIGHBOUR_MEAN, name, data, weights=weights, ranks=ranks)

    def barrier(self, name: str = "barrier", *, ranks: Ranks = None) -> None:
        """Returns once every member has called it."""
        self._run(Operation.BARRIER, name, None, ranks=ranks)

    def reduce_scatter(
        self, name: str, data: Array, reduction: Reduction = "sum", *, ranks: Ranks = None
    ) -> Array:
        """Returns, on member i of n, the reduced elements from count·i/n up to count·(i + 1)/n."""
        return self._run(Operation.REDUCE_SCATTER, name, data, reduction=reduction, ranks=ranks)

    def allgather(self, name: str, data: Array, *, ranks: Ranks = None) -> Array:
        """Returns the members' data, end to end. Their counts may differ."""
        return self._run(Operation.ALLGATHER, name, data, ranks=ranks)

    def gather(self, name: str, data: Array, *, root: int = 0, ranks: Ranks = None) -> Array | None:
        """As `allgather` on the root. The others get None."""
        return self._run(Operation.GATHER, name, data, root=root, ranks=ranks)

    def scatter(
        self,
        name: str,
        data: Array,
        counts: Sequence[int] | None = None,
        *,
        root: int = 0,
        ranks: Ranks = None,
    ) -> Array:
        """Returns this member's part of the root's data. The others' data gives only the type."""
        return self._run(Operation.SCATTER, name, data, counts=counts, root=root, ranks=ranks)

    def alltoall(
        self, name: str, data: Array, counts: Sequence[int] | None = None, *, ranks: Ranks = None
    ) -> Array:
        """Sends counts[i] elements to member i, and returns the parts that came, end to end."""
        return self._run(Operation.ALLTOALL, name, data, counts=counts, ranks=ranks)

    def send(self, name: str, data: object, to: int) -> None:
        """Returns once the rank `to` has received the data."""
        self._run(Operation.SEND, name, data, root=to)

    def receive(self, name: str, like: Array, source: int) -> Array:
        """Returns what the rank `source` sends. `like` gives only the type, and may be empty."""
        return self._run(Operation.RECEIVE, name, like, root=source)

    def sparse_allreduce(
        self,
        name: str,
        indices: Array,
        rows: Array,
        reduction: Literal["sum", "mean"] = "sum",
        *,
        ranks: Ranks = None,
    ) -> tuple[Array, Array]:
        """Returns the distinct indices in ascending order, and the sum or mean of their rows."""
        operation = Operation.SPARSE_ALLREDUCE
        request = self.begin(
            operation, name, rows, indices=indices, reduction=reduction, ranks=ranks
        )
        return cast(tuple[Array, Array], request.wait())
