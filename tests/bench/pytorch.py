"""`hearsay.torch` beside plain PyTorch, DDP and torchft, on the same model and links."""

import json
import os
import sys
from pathlib import Path

from common import ROOT, cluster, print_table, run

RANKS = [sys.executable, str(ROOT / "tests" / "bench" / "pytorch_ranks.py")]
CASES = {
    "10gbit": ["idle", "idle-small", "allreduce", "diloco"],
    "1gbit": ["allreduce", "diloco"],
}
TITLES = {
    "idle": "A step with no round",
    "idle-small": "The same for the perceptron",
    "allreduce": "A step that averages gradients",
    "diloco": "A round of DiLoCo",
}


def report(programs: Path) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    os.environ["PYTHONPATH"] = str(ROOT / "python")
    os.environ["HEARSAY_LIBRARY"] = str(programs.parent / "lib" / "libhearsay.so")
    for rate, cases in CASES.items():
        with cluster(2, rate) as srun:
            for number, case in enumerate(cases):
                output = run(*srun, *RANKS, case, "node01", str(29500 + 2 * number))
                figures = json.loads(output.splitlines()[-1])
                unit = "µs" if case == "idle-small" else "ms"
                scale = 1e6 if unit == "µs" else 1e3
                scaled = {name: [scale * v for v in values] for name, values in figures.items()}
                print_table(f"{TITLES[case]}, {rate}", unit, scaled, next(iter(scaled)))
