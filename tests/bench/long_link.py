"""200 MB between two hosts at 1 Gbit/s with a round trip of 100 ms, beside a plain TCP stream."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from collectives import build_mpi
from common import CONFIGS, ROOT, TORCH_PEERS, cell, cluster, interleave, print_table, run

BYTES = 200_000_000
STREAM = "A plain TCP stream each way"


def report(programs: Path) -> None:
    def stream() -> float:
        script = ROOT / "tests" / "bench" / "tcp_stream.py"
        return float(run(*srun, sys.executable, script, "node01", "29400", str(BYTES)))

    def round_of(experiment: str) -> float:
        options = ["--parameters", str(BYTES // 4), "--seconds", "0", "algorithm.period=1"]
        table = run(*srun, programs / "hearsay", "bench", CONFIGS / experiment, *options)
        return cell(table, experiment.removesuffix(".ini"), 2)

    def broadcast() -> float:
        options = ["--only", "broadcast", "--sizes", str(BYTES), "--seconds", "0"]
        return cell(run(*srun, programs / "hearsay", "bench", *options), "broadcast", 2) / 1000

    def open_mpi() -> float:
        launch: list[str | Path] = [*srun[:-2], "salloc", "-Q", "-N2", "mpirun"]
        options = "--allow-run-as-root --map-by node --bind-to none --mca btl self,tcp".split()
        table = run(*launch, *options, programs / "bench-mpi", "allreduce", str(BYTES), "0")
        return cell(table, "allreduce", 2) / 1000

    def gloo() -> float:
        return float(run(*srun, *TORCH_PEERS, "node01:29500", "allreduce", str(BYTES))) / 1000

    build_mpi(programs)
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    with cluster(2, "1gbit", delay_ms=50) as srun:
        trials: dict[str, Callable[[], float]] = {
            STREAM: stream,
            "A round of `local_sgd`": partial(round_of, "local_sgd.ini"),
            "A round of `gossip`": partial(round_of, "gossip.ini"),
            "A broadcast": broadcast,
        }
        figures = interleave(trials, 3)
        figures |= interleave({"Open MPI's all-reduce": open_mpi, "Gloo's all-reduce": gloo}, 1)
    print_table("200 MB at 1 Gbit/s and 100 ms", "ms", figures, STREAM)
