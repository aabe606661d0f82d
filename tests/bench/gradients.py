"""Each compressor on the MLP's gradients, and the time of its kernels on a large model."""

import statistics
from pathlib import Path

from choosing import SEEDS, train
from common import CONFIGS, cell, run

# These are coded as they are summed, so their time is in the column for mixing.
NARROW = ["method=bf16", "method=fp16", "method=int8"]
SETTINGS = [
    ("allreduce", ""),
    ("allreduce", "method=topk"),
    ("allreduce", "method=gaussiank density=0.03"),
    ("allreduce", "method=sidco"),
    ("allreduce", "method=randomk density=0.25"),
    ("allreduce", "method=sign"),
    ("allreduce", "method=qsgd scope=chunk"),
    *(("allreduce", keys) for keys in NARROW),
    ("dgc", ""),
    ("lowrank", ""),
]
# Error feedback delays what random-k leaves out, which a high momentum does not bear.
GENTLE = ["train.momentum=0.5", "train.lr=0.15"]


def report(programs: Path) -> None:
    print("\n| Experiment | `[compression]` | Accuracy, % | Range | MB sent | Compressing, ms |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, keys in SETTINGS:
        experiment = CONFIGS / f"{name}.ini"
        settings = [f"compression.{key}" for key in keys.split()]
        training = [*settings, *(GENTLE if "randomk" in keys else [])]
        runs = [train(programs, experiment, f"run.seed={seed}", *training) for seed in SEEDS]
        accuracies = [result.accuracy for result in runs]
        bench: list[str | Path] = [programs / "hearsay", "bench", experiment, *settings]
        bench += ["algorithm.warmup=0"] if name == "dgc" else []
        table = run(programs / "hearsay", "run", "-n", "2", "--", *bench)
        algorithm = "allreduce" if name == "lowrank" else name
        milliseconds = cell(table, algorithm, 5 if keys in NARROW else 4)
        print(
            f"| `{experiment.name}` | {keys} | {statistics.mean(accuracies):.2f} | "
            f"{min(accuracies):.2f} to {max(accuracies):.2f} | {runs[0].megabytes:.1f} | "
            f"{milliseconds:.0f} |",
            flush=True,
        )
