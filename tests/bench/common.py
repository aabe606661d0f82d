"""What the benchmarks share: commands, turns, tables and the cluster."""

import contextlib
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONFIGS = ROOT / "examples" / "configs"
CLUSTER = ROOT / "tests" / "cluster"
TORCH_PEERS = [sys.executable, str(ROOT / "tests" / "bench" / "torch_peers.py")]

Figures = dict[str, list[float]]


def run(*command: str | Path) -> str:
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))}\n{result.stdout}{result.stderr}")
    return result.stdout


def cell(table: str, row: str, column: int) -> float:
    """From a Markdown table, in the first row that starts so."""
    line = next(line for line in table.splitlines() if line.startswith(f"| {row}"))
    return float(line.split("|")[column + 1])


def interleave(trials: dict[str, Callable[[], float]], turns: int) -> Figures:
    figures: Figures = {name: [] for name in trials}
    for _ in range(turns):
        for name, trial in trials.items():
            figures[name].append(trial())
    return figures


def print_table(title: str, unit: str, figures: Figures, against: str | None = None) -> None:
    """With ratios to the median of the row that `against` names."""
    print(f"\n| {title} | Median {unit} | Range |" + (" Ratio |" if against else ""))
    print("| --- | --- | --- |" + (" --- |" if against else ""))
    for name, values in figures.items():
        median = statistics.median(values)
        ratio = f" {median / statistics.median(figures[against]):.2f} |" if against else ""
        print(
            f"| {name} | {median:.1f} | {min(values):.1f} to {max(values):.1f} |{ratio}", flush=True
        )


@contextlib.contextmanager
def cluster(nodes: int, rate: str, delay_ms: int = 0) -> Iterator[list[str | Path]]:
    """Gives the command that starts one rank on each node."""
    os.environ["CLUSTER"] = f"bench{os.getpid()}"
    try:
        run(CLUSTER, "up", str(nodes), rate, str(delay_ms or ""))
        subprocess.run([CLUSTER, "slurm"], check=True, stdout=subprocess.DEVNULL)
        yield [CLUSTER, "on", "head", "srun", f"-N{nodes}"]
    finally:
        run(CLUSTER, "down")
