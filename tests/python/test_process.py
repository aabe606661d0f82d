"""A session in a Python process: Ctrl-C, the program's own signals, threads, forks and the exit."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import hearsay

NONE = "[algorithm]\nname = none\n"


def when_waiting(action):
    """Runs `action` on a thread, once a call is under way."""

    def await_call():
        while not any(h._waiting_since < time.time() - 0.1 for h in list(hearsay._handle._handles)):
            time.sleep(0.01)
        action()

    threading.Thread(target=await_call, daemon=True).start()


def interrupt():
    os.kill(os.getpid(), signal.SIGINT)


def started(*overrides):
    session = hearsay.Session(None, "algorithm.name=allreduce", *overrides)
    session.add_tensor(hearsay.Tensor.from_numpy("w", *np.zeros((2, 5), np.float32)))
    session.start()
    return session


@pytest.mark.parametrize("wait", ["after_backward", "finish", "begin_evaluation", "barrier"])
def test_ctrl_c_ends_a_wait_for_a_rank_that_never_comes(launch, wait):
    def program(rank):
        with started() as session:
            if rank == 1:
                launch.await_file("interrupted")
                with pytest.raises(hearsay.Error, match="rank 0"):
                    session.barrier("another")
                return
            when_waiting(interrupt)
            with pytest.raises(KeyboardInterrupt):
                getattr(session, wait)()
            Path("interrupted").touch()
            with pytest.raises(hearsay.CancelledError):
                session.barrier()

    launch(program, 2)


def test_ctrl_c_ends_the_wait_to_open_and_another_session_can_be_opened(launch):
    def program(rank):
        when_waiting(interrupt)
        with pytest.raises(KeyboardInterrupt):
            hearsay.Session(text=NONE)
        with hearsay.Session(text=NONE, size=1) as session:
            assert session.average([3]) == [3]

    launch(program, 1, env={"HEARSAY_SIZE": 2})


def test_ctrl_c_outside_a_wait_leaves_the_next_wait_alone(launch):
    def program(rank):
        with started() as session:
            if rank == 0:
                with pytest.raises(KeyboardInterrupt):
                    signal.raise_signal(signal.SIGINT)
            else:
                time.sleep(0.7)
            assert not session.finish()

    launch(program, 2)


def test_the_programs_own_handler_and_wakeup_descriptor_still_work(launch):
    def program(rank):
        caught, (reader, writer) = [], os.pipe2(os.O_NONBLOCK)
        os.set_blocking(reader, True)
        signal.set_wakeup_fd(writer)
        with started() as session:
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
            signal.signal(signal.SIGINT, lambda number, frame: caught.append(number))
            if rank == 0:
                when_waiting(lambda: (interrupt(), time.sleep(0.5), Path("sent").touch()))
            else:
                launch.await_file("sent")
            session.barrier()
            if rank == 0:
                assert caught == list(os.read(reader, 9)) == [signal.SIGINT]
        assert signal.set_wakeup_fd(-1) == writer

    launch(program, 2)


def test_ctrl_c_works_after_an_event_loop_has_handled_signals(launch):
    async def handle_a_signal():
        event = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, event.set)
        session.average([])
        signal.raise_signal(signal.SIGUSR2)
        await event.wait()

    def program(rank):
        nonlocal session
        with started() as session:
            asyncio.run(handle_a_signal())
            if rank == 1:
                return launch.await_file("interrupted")
            when_waiting(interrupt)
            with pytest.raises(KeyboardInterrupt):
                session.barrier()
            Path("interrupted").touch()

    session = None
    launch(program, 2)


@pytest.mark.parametrize("method", ["cancel", "close"])
def test_another_thread_ends_a_wait(launch, method):
    def program(rank):
        with started() as session:
            if rank == 1:
                return launch.await_file("cancelled")
            when_waiting(getattr(session, method))
            with pytest.raises(hearsay.CancelledError):
                session.barrier()
            Path("cancelled").touch()

    launch(program, 2)


def run_script(command, text):
    """The exit is the interpreter's own here, which a forked rank only imitates."""
    Path("script.py").write_text(f"import hearsay, os, sys\n{text}")
    ranks = [command, "run", "-n", "2", "--", sys.executable, "-Werror::ResourceWarning"]
    return subprocess.run([*ranks, "script.py"], text=True, capture_output=True, timeout=180)


def test_a_forked_child_neither_uses_nor_ends_the_session(command):
    script = f"""
import signal, time
session = hearsay.Session(text={NONE!r})
if os.fork() == 0:
    try:
        session.barrier()
    except hearsay.UsageError as error:
        print(error, flush=True)
    time.sleep(0.3)
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        sys.exit()
time.sleep(0.8 * session.rank)  # so that rank 0 waits while its child is interrupted
sys.stdout.write(f"mean {{session.average([session.rank])}}\\n")
assert os.wait()[1] == 0
"""
    result = run_script(command, script)
    assert result.returncode == 0 and "Warning" not in result.stderr.replace("DeprecationW", "")
    assert result.stdout.count("a forked child cannot use") == 2
    assert result.stdout.count("mean [0.5]") == 2


def test_the_exit_closes_a_session_in_which_a_thread_still_waits(command):
    script = f"""
import threading, time
session = hearsay.Session(text={NONE!r})
threading.Thread(target=session.barrier, args=[str(session.rank)], daemon=True).start()
time.sleep(0.2)
"""
    assert run_script(command, script).returncode == 0


@pytest.mark.parametrize("opening", ["session = {}\nif True:", "with {} as session:"])
def test_an_uncaught_exception_ends_the_other_rank_and_names_this_one(command, opening):
    script = opening.format(f"hearsay.Session(text={NONE!r})")
    result = run_script(command, script + "\n    1 / (1 - session.rank)\n    session.barrier()")
    assert result.returncode == 1
    assert "ZeroDivisionError" in result.stderr
    assert "PeerError: rank 1 " in result.stderr, result.stderr


def test_with_continue_the_others_outlive_a_ranks_exception(launch):
    def program(rank):
        with started("faults.on_failure=continue") as session:
            for step in range(5):
                assert (rank, step) != (2, 2)
                session.after_backward()
                session.after_update(0.1)
            session.finish()
            return session.alive()

    ranks = launch.run(program, 3)
    assert [rank.result for rank in ranks] == [[0, 1], [0, 1], None], ranks[0].output


def test_the_package_imports_nothing_heavy():
    check = "import hearsay, sys; assert not {'numpy', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
