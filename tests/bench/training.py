"""The MLP on four hosts at 100 Mbit/s, beside PyTorch's ways of training it, and the plot."""

import math
import os
import re
import statistics
from pathlib import Path
from typing import NamedTuple

from common import CONFIGS, ROOT, TORCH_PEERS, cluster, run

PLOT = ROOT / "docs" / "accuracy.svg"


class Method(NamedTuple):
    library: str
    name: str
    label: str
    seeds: int  # the slow ones are bound by the link, and vary little


METHODS = [
    Method("Hearsay", "none", "none.ini", 5),
    Method("Hearsay", "slow_link", "slow_link.ini", 5),
    Method("Hearsay", "bmuf", "bmuf.ini", 3),
    Method("Hearsay", "choco", "choco.ini", 3),
    Method("Hearsay", "allreduce", "allreduce.ini", 1),
    Method("PyTorch", "none", "no communication", 3),
    Method("PyTorch", "periodic-64", "periodic averager, 64", 3),
    Method("PyTorch", "periodic-16", "periodic averager, 16", 3),
    Method("PyTorch", "powersgd", "PowerSGD", 1),
    Method("PyTorch", "ddp", "DDP", 1),
]

Points = dict[Method, tuple[float, float]]  # seconds and accuracy


def draw(points: Points) -> str:
    least = math.floor(min(accuracy for _, accuracy in points.values()) - 0.2)
    most = math.ceil(max(accuracy for _, accuracy in points.values()))

    def x(seconds: float) -> float:
        return 60 + 620 * math.log(seconds / 2) / math.log(400 / 2)

    def y(accuracy: float) -> float:
        return 380 - 360 * (accuracy - least) / (most - least)

    def text(left: float, top: float, words: str, style: str = 'text-anchor="middle"') -> str:
        return f'<text x="{left:.0f}" y="{top:.0f}" {style}>{words}</text>'

    parts = ['<rect width="700" height="430" fill="white"/>']
    for seconds in (2, 5, 10, 20, 50, 100, 200):
        parts += [f'<path d="M{x(seconds):.0f} 20V380" stroke="#ddd"/>']
        parts += [text(x(seconds), 398, str(seconds))]
    for percent in range(least, most + 1):
        parts += [f'<path d="M60 {y(percent):.0f}H680" stroke="#ddd"/>']
        parts += [text(38, y(percent) + 4, f"{percent}%")]
    parts += [text(370, 420, "Seconds to train, against test accuracy")]
    colours = {"Hearsay": "#0b62a4", "PyTorch": "#b8480b"}
    for row, (library, colour) in enumerate(colours.items()):
        parts += [text(600, 345 + 18 * row, f"● {library}", f'fill="{colour}"')]
    for method, (time, accuracy) in points.items():
        fill = f'fill="{colours[method.library]}"'
        above = -9 if method.library == "Hearsay" else 18
        parts += [f'<circle cx="{x(time):.0f}" cy="{y(accuracy):.0f}" r="4" {fill}/>']
        parts += [text(x(time), y(accuracy) + above, method.label, f'{fill} text-anchor="middle"')]
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 430" font-size="12" '
    return "\n".join([head + 'font-family="sans-serif">', *parts, "</svg>\n"])


def report(programs: Path) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    runs: dict[Method, list[tuple[float, float]]] = {method: [] for method in METHODS}
    with cluster(4, "100mbit") as srun:
        for seed in range(1, 6):
            for number, m in enumerate(METHODS):
                ours = [f"{programs}/hearsay-mlp", f"{CONFIGS}/{m.name}.ini", f"run.seed={seed}"]
                theirs = [*TORCH_PEERS, f"node01:{29500 + 20 * seed + number}", m.name, str(seed)]
                if seed <= m.seeds:
                    output = run(*srun, *(ours if m.library == "Hearsay" else theirs))
                    found = re.findall(r"test_accuracy=(\S+) train_seconds=(\S+)", output)[-1]
                    runs[m].append((float(found[1]), float(found[0])))
    points: Points = {}
    print("\n| Method | Seeds | Mean accuracy, % | Range | Median seconds | Range | Ratio |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for m, results in runs.items():
        times, accuracies = zip(*results, strict=True)
        points[m] = time, accuracy = statistics.median(times), statistics.mean(accuracies)
        print(
            f"| {m.library}, {m.label} | {m.seeds} | {accuracy:.2f} | {min(accuracies):.2f} to "
            f"{max(accuracies):.2f} | {time:.2f} | {min(times):.2f} to {max(times):.2f} | "
            f"{time / points[METHODS[0]][0]:.2f} |"
        )
    PLOT.write_text(draw(points))
