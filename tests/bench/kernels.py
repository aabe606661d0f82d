"""The CPU's kernels and a whole CHOCO round, beside the limits of memory, NumPy and PyTorch."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import CONFIGS, cell, interleave, print_table, run

COUNT = 25_000_000
KEPT = COUNT // 100
OURS = {
    "read": "A plain read of x and x_hat",
    "topk": "Top 1% of abs(x - x_hat)",
    "topk_plain": "The same in plain C",
    "sign": "Sign and norm of x - x_hat",
    "scatter": "Scatter of that 1%",
    "mix": "x += gamma s",
    "int8": "int8 of x - x_hat, with feedback",
    "copy": "`memcpy`",
}


def ask(worker: "subprocess.Popen[str]", name: str) -> float:
    assert worker.stdin and worker.stdout
    print(name, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1e3


def time_round(programs: Path, name: str, *options: str) -> float:
    command = [programs / "hearsay", "bench", CONFIGS / f"{name}.ini"]
    command += ["compression.density=0.01"] if name == "choco" else []
    return cell(run(programs / "hearsay", "run", "-n", "2", "--", *command, *options), name, 2)


def report(programs: Path) -> None:
    random = np.random.default_rng(1)
    x, x_hat = (random.standard_normal(COUNT, dtype=np.float32) for _ in range(2))
    sizes = np.abs(x - x_hat)
    torch.set_num_threads(1)

    # Each peer gets its quickest way, and a buffer that is already paged in.
    def with_numpy() -> object:
        np.abs(np.subtract(x, x_hat, out=sizes), out=sizes)
        return np.flatnonzero(sizes >= np.partition(sizes, -KEPT)[-KEPT])

    def with_torch() -> object:
        out = torch.from_numpy(sizes)
        torch.sub(torch.from_numpy(x), torch.from_numpy(x_hat), out=out).abs_()
        return torch.topk(out, KEPT, sorted=False)

    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{name}" for name in ("x", "x_hat", "top")]
        x.tofile(files[0])
        x_hat.tofile(files[1])
        pipe = subprocess.PIPE
        command = [str(programs / "bench-kernels"), *files]
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as worker:
            ours: dict[str, Callable[[], float]]
            ours = {row: partial(ask, worker, name) for name, row in OURS.items()}
            interleave(ours, 1)
            ours[f"Top 1% in NumPy {np.__version__}"] = partial(timed, with_numpy)
            ours[f"Top 1% in PyTorch {torch.__version__}"] = partial(timed, with_torch)
            print_table("One thread", "ms", interleave(ours, 9), OURS["read"])
            rounds = {
                "`memcpy`, alone": ours[OURS["copy"]],
                "A whole round of `choco`, top 1%": partial(time_round, programs, "choco"),
            }
            print_table("Two ranks", "ms", interleave(rounds, 5), "`memcpy`, alone")
        # NumPy may break a tie another way, so compare the values and not their places.
        our_values = np.sort(sizes[np.fromfile(files[2], dtype=np.int64)])
        if not np.array_equal(our_values, np.sort(sizes)[-KEPT:]):
            sys.exit("the two top-k results differ")


def report_scaling(programs: Path) -> None:
    def each(name: str, parameters: int, tensors: int) -> float:
        options = ["--parameters", str(parameters), "--tensors", str(tensors)]
        return time_round(programs, name, *options) * 1e9 / parameters

    for name in ("bmuf", "choco"):
        for shapes in ([(COUNT, 1), (10 * COUNT, 1)], [(COUNT, 10), (COUNT, 10_000)]):
            trials: dict[str, Callable[[], float]] = {
                f"{count // 10**6}M parameters in {tensors:,}": partial(each, name, count, tensors)
                for count, tensors in shapes
            }
            title = f"A round of `{name}`, and its tensors"
            print_table(title, "ps a parameter", interleave(trials, 3), next(iter(trials)))
