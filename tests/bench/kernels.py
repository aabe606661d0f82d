"""Times the CPU kernels beside NumPy's argpartition, in turns, on 25 million values."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

COUNT = 25_000_000
KEPT = COUNT // 100
TURNS = 9
OURS = {
    "topk": "Top 1% of abs(x - x_hat)",
    "topk_plain": "The same in plain C",
    "sign": "Sign and norm of x - x_hat",
    "scatter": "Scatter of that 1%",
    "mix": "x += gamma s",
    "copy": "`memcpy`",
}
NUMPY_ALL = f"NumPy {np.__version__}: `argpartition(abs(x - x_hat))`"
NUMPY_SELECT = "Its `argpartition` alone"


def time_kernel(worker: "subprocess.Popen[str]", name: str) -> float:
    assert worker.stdin and worker.stdout
    print(name, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def measure(program: str, folder: Path) -> dict[str, list[float]]:
    random = np.random.default_rng(1)
    x = random.standard_normal(COUNT, dtype=np.float32)
    x_hat = random.standard_normal(COUNT, dtype=np.float32)
    x.tofile(folder / "x")
    x_hat.tofile(folder / "x_hat")
    times: dict[str, list[float]] = {row: [] for row in [NUMPY_ALL, NUMPY_SELECT, *OURS.values()]}
    command = [program, *(str(folder / name) for name in ("x", "x_hat", "top"))]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as ours:
        for _ in range(1 + TURNS):
            began = time.perf_counter()
            sizes = np.abs(x - x_hat)
            subtracted = time.perf_counter()
            top = np.argpartition(sizes, -KEPT)[-KEPT:]
            ended = time.perf_counter()
            times[NUMPY_ALL].append((ended - began) * 1e3)
            times[NUMPY_SELECT].append((ended - subtracted) * 1e3)
            for name, row in OURS.items():
                times[row].append(time_kernel(ours, name))
    # NumPy may break a tie another way, so compare the values and not their places.
    our_top = np.fromfile(folder / "top", dtype=np.int64)
    if not np.array_equal(np.sort(sizes[top]), np.sort(sizes[our_top])):
        sys.exit("the two top-k results differ")
    return {row: values[1:] for row, values in times.items()}  # the first turn warms up


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        times = measure(sys.argv[1], Path(folder))
    ours = statistics.median(times[OURS["topk"]])
    print("| Work | Median ms | Range | Times our top-k |\n| --- | --- | --- | --- |")
    for row, values in times.items():
        median = statistics.median(values)
        spread = f"{min(values):.1f} to {max(values):.1f}"
        print(f"| {row} | {median:.1f} | {spread} | {median / ours:.2f} |")


if __name__ == "__main__":
    main()
