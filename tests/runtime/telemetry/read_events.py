"""Reads a run's event files with TensorBoard's own readers, and compares them with its metrics.

read_events.py FOLDER    prints the steps of each curve, as in `rank 0 loss: 5 10.`
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.util import tensor_util

COSTS = ["bytes_sent", "bytes_received"] + [
    f"{work}_seconds" for work in ("compression", "transfer", "waiting", "mixing")
]

Curves = dict[str, list[tuple[int, float]]]


def in_metrics(path: Path) -> Curves:
    curves: Curves = defaultdict(list)
    for record in map(json.loads, path.read_text().splitlines()):
        if record["record"] == "scalar":
            curves[record["name"]].append((record["step"], float(record["value"])))
        for cost in COSTS if record["record"] == "round" else []:
            curve = curves[f"hearsay/{cost}"]
            so_far = curve[-1][1] if curve and curve[-1][0] == record["step"] else 0
            curve.append((record["step"], so_far + record[cost]))
    return curves


def as_scripts_read(folder: Path) -> Curves:
    reader = event_accumulator.EventAccumulator(str(folder)).Reload()
    assert abs(reader.FirstEventTimestamp() - folder.stat().st_mtime) < 3600, "not Unix time"
    return {
        tag: [(e.step, e.value) for e in reader.Scalars(tag)] for tag in reader.Tags()["scalars"]
    }


def as_the_server_reads(folder: Path) -> Curves:
    reader = plugin_event_accumulator.EventAccumulator(str(folder)).Reload()
    return {
        tag: [
            (e.step, tensor_util.make_ndarray(e.tensor_proto).item()) for e in reader.Tensors(tag)
        ]
        for tag in reader.PluginTagToContent("scalars")
    }


def main() -> None:
    output = Path(sys.argv[1])
    for path in sorted(output.glob("metrics.*.jsonl")):
        rank = path.name.split(".")[1]
        expected = in_metrics(path)
        for read in (as_scripts_read, as_the_server_reads):
            found = {t: c for t, c in read(output / f"tensorboard/rank-{rank}").items() if c}
            assert found.keys() == expected.keys(), (rank, found.keys(), expected.keys())
            for tag, curve in found.items():  # floats have 24 bits, and the metrics microseconds
                np.testing.assert_allclose(curve, expected[tag], 2e-7, 2e-6, err_msg=tag)
        for tag, curve in found.items():
            print(f"rank {rank} {tag}: {' '.join(str(step) for step, _ in curve)}.")


if __name__ == "__main__":
    main()
