"""`Session` with NumPy: training, checkpoints, evaluation, the experiment's keys, and errors."""

import pickle
import re
import socket
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import hearsay
from hearsay import Kind, Tensor

NONE = "[algorithm]\nname = none\n"


def test_allreduce_averages_the_gradients(launch):
    def program(rank):
        w, g = np.full(3, rank, np.float32), np.zeros(3, np.float32)
        with hearsay.Session(None, "algorithm.name=allreduce") as session:
            session.add_tensor(Tensor.from_numpy("w", w, g))
            session.start()
            for _ in range(4):
                g[:] = rank + 1
                session.after_backward()
                w -= g
                assert not session.after_update(1)
            assert not session.finish()
        return session.rank, session.size, session.steps_done, w.tolist()

    assert launch(program, 2) == [(rank, 2, 4, [-6.0] * 3) for rank in range(2)]


def train(session, steps, stop_at=None):
    """Momentum SGD towards a target of each rank's own, on strided and frozen arrays too."""
    w, g = np.zeros((4, 3), np.float32).T, np.zeros((4, 3), np.float32).T
    velocity, mask = np.zeros((3, 4), np.float32), np.full(2, -np.inf, np.float32)
    count = np.array(0)
    session.add_tensor(Tensor.from_numpy("w", w, g))
    session.add_tensor(Tensor.from_numpy("mask", mask, kind=Kind.CONSTANT))
    session.add_tensor(Tensor.from_numpy("count", count, kind=Kind.BUFFER))
    session.add_tensor(Tensor.from_numpy("velocity", velocity, kind=Kind.STATE))
    session.start()
    first = session.steps_done
    for step in range(first, steps):
        g[:] = w - np.arange(12).reshape(3, 4) * (2 * session.rank)
        session.after_backward()
        velocity[:] = 0.5 * velocity + g
        w -= 0.1 * velocity
        count += 1
        if step == stop_at:
            session.request_stop()
        if session.after_update(0.1):
            break
    return SimpleNamespace(stopped=session.finish(), first=first, w=w, count=int(count))


def test_a_stopped_run_resumes_to_the_same_bits(launch):
    def program(rank, folder, stop_at):
        text = "[algorithm]\nname = diloco\nperiod = 4\nmomentum = 0.3\n"
        with hearsay.Session(None, f"checkpoint.directory={folder}", text=text) as session:
            return train(session, 2000, stop_at)

    whole = launch(program, 2, "a", None)[0]
    np.testing.assert_allclose(whole.w, np.arange(12).reshape(3, 4), atol=1e-4)
    assert all(run.stopped for run in launch(program, 2, "b", 1))
    for run in launch(program, 2, "b", None):
        assert run.first > 0 and not run.stopped and run.count == 2000
        assert run.w.tobytes() == whole.w.tobytes()


def test_evaluation_lends_the_mean_model_and_logs_are_written(launch):
    def program(rank):
        w = np.zeros(2, np.float32)
        overrides = ["algorithm.name=local_sgd", "algorithm.period=9", "run.output=out"]
        with hearsay.Session(None, *overrides) as session:
            session.add_tensor(Tensor.from_numpy("w", w))
            session.start()
            assert session.due() == hearsay.Due(0)
            w += rank
            session.mix_models(0.1)
            assert not session.end_step()
            session.begin_evaluation()
            assert w.tolist() == [0.5, 0.5]
            session.end_evaluation()
            assert w.tolist() == [rank, rank]
            assert session.average([rank, np.float32(3)]) == [0.5, 3]
            assert (session.alive(), session.replica()) == ([0, 1], [rank])
            session.log("accuracy", np.float32(0.25))
            session.finish()

    launch(program, 2)
    assert re.search(r"accuracy.*0\.25", Path("out/metrics.1.jsonl").read_text())


def test_ranks_meet_by_arguments_alone(launch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"

    def program(rank):
        place = {"rank": 1 - rank, "size": 2, "address": address, "token": "secret"}
        with hearsay.Session(text=NONE, **place) as session:
            return session.rank, session.average([rank])

    assert launch(program, 2) == [(1, [0.5]), (0, [0.5])]


def test_keys_have_their_types_and_any_default(launch):
    def program(rank):
        Path("é.ini").write_text(NONE + "[my]\nzero = 0\none = 1\nno = no\nfile = é\ntpyo = 2")
        with hearsay.Session(Path("é.ini"), f"my.big={2**62 + 1}") as session:
            assert [session.get_int(f"my.{k}", None) for k in ("zero", "one", "x")] == [0, 1, None]
            assert [session.get_double(f"my.{k}", 7) for k in ("zero", "one", "x")] == [0, 1, 7]
            assert session.get_int("my.big", 0) == 2**62 + 1
            assert session.get_bool("my.no", True) is False and session.get_bool("my.x", True)
            assert session.get_string("my.file", "") == "é" and session.get_string("my.x", 3) == 3
            assert session.get_path("my.file", None) == str(Path("é").absolute())
            with pytest.raises(hearsay.ConfigError, match="whole number"):
                session.get_int("my.no", 0)
            with pytest.raises(hearsay.ConfigError, match="no key 'tpyo'"):
                session.check_section("my")

    launch(program, 1)


def test_misuse_is_named_and_leaves_the_session_usable(launch):
    def program(rank):
        with pytest.raises(hearsay.ConfigError, match="absent.ini"):
            hearsay.Session("absent.ini")
        w = np.zeros((2, 4), np.float32)
        session = hearsay.Session(text=NONE)

        def add(*arrays, **fields):
            session.add_tensor(Tensor.from_numpy("w", *arrays, **fields))

        for call, message in [
            (lambda: hearsay.Session(text=NONE, rank=1), "needs `size`"),
            (lambda: hearsay.Session(text=NONE, size=2), "with a `rank`"),
            (lambda: hearsay.Session(text=NONE, rank=2**32, size=2), "cannot be 4294967296"),
            (lambda: hearsay.Session(text=NONE + "\0[more]"), "NUL"),
            (lambda: session.after_update(0.1), "before hearsay_start"),
            (lambda: add([1.0]), "is a list"),
            (lambda: add(np.broadcast_to(w, w.shape)), "read-only"),
            (lambda: add(w[::-1]), "Pass a copy"),
            (lambda: add(w, np.zeros((4, 2), np.float32).T), "the strides of `data`"),
            (lambda: add(w, np.zeros((2, 4))), "its gradient is float64"),
            (lambda: add(w.astype(np.float16), master=np.zeros((2, 4))), "must be float32"),
            (lambda: add(w.astype(">f4")), "no type >f4"),
            (lambda: add(np.zeros(3)), "is of float64"),
            (lambda: add(np.zeros([1] * 7, np.float32)), "7 dimensions"),
            (lambda: session.add_tensor(Tensor("w", 8, count=-1)), "-1 elements"),
            (lambda: session.add_tensor(Tensor("w", 8, 0, 4, shape=(2, 2), strides=[1])), "stride"),
        ]:
            with pytest.raises(hearsay.UsageError, match=message):
                call()
        with pytest.raises(TypeError, match="cannot be copied"):
            pickle.dumps(session)
        assert not train(session, 3).stopped
        session.close()
        session.close()
        session.request_stop()
        with pytest.raises(hearsay.UsageError, match="is closed"):
            session.after_backward()
        assert session.steps_done == 3

    launch(program, 1)


def test_the_session_keeps_an_array_while_it_may_touch_it(launch):
    def program(rank):
        def held(call):
            array = np.zeros(5, np.float32)
            call(Tensor.from_numpy("w", array, flags=hearsay.Flags.MOVABLE))
            return weakref.ref(array)

        with hearsay.Session(text=NONE) as session:
            first = held(session.add_tensor)
            assert first() is not None
            second = held(session.move_tensor)
            assert first() is None and second() is not None
        assert second() is None

    launch(program, 1)


def test_a_mismatch_and_a_nan_have_their_classes(launch):
    def program(rank):
        with pytest.raises(hearsay.MismatchError), hearsay.Session(text=NONE) as session:
            session.add_tensor(Tensor.from_numpy("w", np.zeros(2 + rank, np.float32)))
            session.start()
        with hearsay.Session(None, "algorithm.name=allreduce") as session:
            w, g = np.zeros(2, np.float32), np.full(2, np.nan if rank else 0, np.float32)
            session.add_tensor(Tensor.from_numpy("w", w, g))
            session.start()
            with pytest.raises(hearsay.PoisonError, match="rank 1"):
                session.after_backward()

    launch(program, 2)
