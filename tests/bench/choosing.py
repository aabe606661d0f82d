"""Trains the MLP under every ready experiment, and rewrites the table of docs/choosing.md.

By itself it needs only Python: choosing.py BUILD [NAME.ini...], where names limit it to those rows.
"""

import json
import re
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from common import CONFIGS, ROOT, run

PAGE = ROOT / "docs" / "choosing.md"
SEEDS = (1, 2, 3)
SORTED = ["train.shards=sorted", "train.lr=0.01"]
HEAD = (
    "| Experiment | Shuffled, % | Range | Sorted by label, % | Range | MB sent | Seconds |\n"
    "| --- | --- | --- | --- | --- | --- | --- |\n"
)


class Result(NamedTuple):
    accuracy: float
    seconds: float
    megabytes: float


def train(programs: Path, experiment: Path, *settings: str) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        ranks = [f"{programs}/hearsay", "run", "-n", "4", "--", f"{programs}/hearsay-mlp"]
        output = run(*ranks, experiment, f"run.output={folder}", *settings)
        files = [path.read_text() for path in Path(folder).glob("metrics.*.jsonl")]
    records = [json.loads(line) for text in files for line in text.splitlines()]
    totals = [record for record in records if record["record"] == "finish"]
    sent = statistics.mean(total["round_bytes"] for total in totals)
    accuracy, seconds = re.findall(r"test_accuracy=(\S+) train_seconds=(\S+)", output)[-1]
    return Result(float(accuracy), float(seconds), sent / 1e6)


def row(name: str, shuffled: list[Result], by_label: list[Result]) -> str:
    cells = [f"`{name}`"]
    for results in (shuffled, by_label):
        values = [result.accuracy for result in results]
        cells += [f"{statistics.mean(values):.2f}", f"{min(values):.2f} to {max(values):.2f}"]
    cells += [f"{statistics.mean(result.megabytes for result in shuffled):.1f}"]
    cells += [f"{statistics.median(result.seconds for result in shuffled):.1f}"]
    return f"| {' | '.join(cells)} |\n"


def report(programs: Path, *names: str) -> None:
    files = [CONFIGS / name for name in names] or list(CONFIGS.glob("*.ini"))
    runs: dict[Path, tuple[list[Result], list[Result]]] = {file: ([], []) for file in files}
    for seed in SEEDS:
        for experiment, (shuffled, by_label) in runs.items():
            shuffled.append(train(programs, experiment, f"run.seed={seed}"))
            by_label.append(train(programs, experiment, f"run.seed={seed}", *SORTED))
    page = PAGE.read_text()
    old = re.findall(r"^\| `(\S+)` \|( [0-9].*\n)", page, re.MULTILINE) if names else []
    rows = {name: f"| `{name}` |{rest}" for name, rest in old}
    rows |= {file.name: row(file.name, *results) for file, results in runs.items()}
    table = HEAD + "".join(rows[name] for name in sorted(rows))
    print("\n" + table, end="")
    PAGE.write_text(re.sub(re.escape(HEAD) + r"(\|.*\n)*", table, page))


if __name__ == "__main__":
    report(Path(sys.argv[1]).resolve() / "bin", *sys.argv[2:])
