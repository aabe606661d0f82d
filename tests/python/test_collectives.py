"""The named collectives, for NumPy's arrays and PyTorch's tensors of every layout."""

import gc

import numpy as np
import pytest
import torch

import hearsay
from hearsay import Operation

NONE = "[algorithm]\nname = none\n"
LAYOUTS = {
    "numpy": lambda values: np.array(values, np.float32),
    "numpy reversed": lambda values: np.array(values[::-1], np.float64)[::-1],
    "numpy unaligned": lambda values: np.frombuffer(
        bytearray(b"\0" + np.array(values, np.float32).tobytes()), np.float32, offset=1
    ),
    "torch bf16": lambda values: torch.tensor(values, dtype=torch.bfloat16),
    "torch with gaps": lambda values: torch.tensor(values).half().repeat_interleave(2)[::2],
    "torch parameter": lambda values: torch.nn.Parameter(torch.tensor(values).float()),
    "torch negative view": lambda values: (-1j * torch.tensor(values).float()).conj().imag,
}


def every_operation(s, make):
    r = s.rank

    def check(result, expected):
        assert result.tolist() == expected
        assert isinstance(make([]), type(result)) and result.dtype == make([]).dtype

    data = make([r, 3])
    assert s.allreduce("a", data) is data
    check(data, [3, 9])
    check(s.allreduce("a", make([r, 3]), "mean"), [1, 3])
    check(s.allreduce("a", make([])), [])
    check(s.reduce("a", make([r, -r]), "max", root=1), [2, 0] if r == 1 else [r, -r])
    check(s.broadcast("a", make([r, 1]), root=2), [2, 1])
    check(s.neighbour_mean("a", make([4 * r, 4]), [0.25, 0, 0.75]), [6, 4])
    check(s.reduce_scatter("a", make([1, 2, 3, 4])), [[3], [6], [9, 12]][r])
    check(s.allgather("a", make([r] * r)), [1, 2, 2])
    if r == 2:
        check(s.gather("a", make([r]), root=2), [0, 1, 2])
    else:
        assert s.gather("a", make([r]), root=2) is None
    check(s.scatter("a", make([5, 6, 7]), [2, 0, 1], root=1), [[5, 6], [], [7]][r])
    check(s.alltoall("a", make([r, r + 3, r + 6])), [3 * r, 3 * r + 1, 3 * r + 2])
    if r != 1:
        check(s.allreduce("a", make([r + 1]), "min", ranks=[0, 2]), [1])
    if r == 0:
        s.send("b", make([8, 9]), to=2)
    if r == 2:
        check(s.receive("b", make([1]), source=0), [8, 9])
    indices = (np.array if isinstance(data, np.ndarray) else torch.tensor)([7, r])
    distinct, rows = s.sparse_allreduce("a", indices, make([1, 2, 3, r]).reshape(2, 2))
    assert distinct.tolist() == [0, 1, 2, 7]
    check(rows, [[3, 0], [3, 1], [3, 2], [3, 6]])
    s.barrier()


def test_every_operation_in_every_layout(launch):
    def program(rank):
        with hearsay.Session(text=NONE) as session:
            for name, make in LAYOUTS.items():
                print(name)
                every_operation(session, make)

    launch(program, 3)


def test_ranks_with_different_random_layouts_agree_with_numpy(launch):
    def program(rank):
        with hearsay.Session(text=NONE) as session:
            for seed in range(60):
                shared, own = np.random.default_rng(seed), np.random.default_rng([seed, rank])
                shape = shared.integers(1, 5, shared.integers(0, 5))
                dtype = shared.choice(["float16", "float32", "float64", "uint8", "int32", "int64"])
                values = shared.integers(0, 100, (2, *shape)).astype(dtype)
                order = own.permutation(len(shape))
                data = np.empty((*shape[order], 2), dtype)[..., 0].transpose(np.argsort(order))
                data[...] = values[rank]
                data = torch.from_numpy(data) if own.random() < 0.5 else data
                assert session.allgather("g", data).tolist() == values.ravel().tolist(), seed
                assert session.allreduce("r", data).tolist() == values.sum(0).tolist(), seed

    launch(program, 2)


def test_requests_end_in_any_order_and_outlive_the_programs_references(launch):
    def program(rank):
        with hearsay.Session(text=NONE) as session:
            session.begin(Operation.ALLREDUCE, "dropped", np.ones(1 << 20))
            gc.collect()
            names = ["a", "b"][:: 1 - 2 * rank]
            requests = {n: session.begin(Operation.ALLGATHER, n, np.ones(rank + 1)) for n in names}
            while not requests["a"].poll():
                pass
            for request in requests.values():
                assert request.wait().tolist() == [1] * 3 and request.counts == [1, 2]
                assert request.wait() is request.wait()
            session.barrier()

    launch(program, 2)


def test_what_cannot_work_is_refused_before_anything_is_sent(launch):
    def program(rank):
        ones, read_only = np.ones(2), np.frombuffer(np.full(2, rank, np.int32).tobytes(), np.int32)
        with hearsay.Session(text=NONE) as s:
            for call, message in [
                (lambda: s.allreduce("a", read_only), "read-only"),
                (lambda: s.allreduce("a", torch.ones(1).expand(3)), "share memory"),
                (lambda: s.allreduce("a", [1.0]), "not a list"),
                (lambda: s.allreduce("a", np.float32(1)), "`average`"),
                (lambda: s.allreduce("a", np.ones(2, ">f4")), "no type >f4"),
                (lambda: s.allreduce("a", torch.ones(2, dtype=torch.complex64)), "complex64"),
                (lambda: s.allreduce("a", np.ones(2, bool)), "type"),
                (lambda: s.allreduce("a", torch.ones(2).to_sparse()), "dense"),
                (lambda: s.allreduce("a", torch.ones(2, device="meta")), "dense"),
                (lambda: s.allreduce("a", ones, "avg"), "'avg', not one of"),
                (lambda: s.allreduce("a", np.arange(2), "mean"), "mean"),
                (lambda: s.allreduce("a", ones, ranks=[]), "rank"),
                (lambda: s.broadcast("a", ones, root=2**32), "cannot be"),
                (lambda: s.alltoall("a", ones, [2]), "1 counts, but 2 members"),
                (lambda: s.alltoall("a", ones, [3, -1]), "cannot be -1"),
                (lambda: s.neighbour_mean("a", ones, [1]), "1 weights"),
                (lambda: s.sparse_allreduce("a", np.arange(3), ones), "index each"),
                (lambda: s.sparse_allreduce("a", ones, ones), "int64"),
            ]:
                with pytest.raises(hearsay.UsageError, match=message):
                    call()
            assert s.allgather("a", read_only).tolist() == [0, 0, 1, 1]
            source = read_only if rank == 0 else np.ones(2, np.int32)
            assert s.broadcast("a", source).tolist() == [0, 0]
            with torch.inference_mode():
                transposed = torch.ones(2, 2).T
            assert s.allreduce("a", transposed).sum() == 8

            request = s.begin(Operation.ALLREDUCE, "a", np.ones(1 + rank))
            for _ in range(2):
                with pytest.raises(hearsay.MismatchError, match="count"):
                    request.wait()

    launch(program, 2)
