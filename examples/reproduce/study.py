"""What the reproductions share: the command line, the search for settings, and running sweeps.

An experiment is a dictionary from `section.key` to value. Each is written to a folder of its own
and run by `hearsay sweep`, which skips the runs that are finished. So a script that is started
again goes on where it stopped.
"""

import argparse
import configparser
import math
import re
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hearsay import figures  # first, since it says what to install

# isort: split
import pandas as pd

Experiment = Mapping[str, str | float]
TUNING_SEED = 0  # The reported seeds count from 1.
HALVINGS = 2  # of a search's step. Finer steps would only pick a lucky run.
DIVERGED = re.compile("no longer finite|a NaN|an Inf")


def parser_for(
    about: str, methods: Iterable[str], ranks: int, trials: int
) -> argparse.ArgumentParser:
    def count(text: str) -> int:
        if int(text) < 1:
            raise ValueError
        return int(text)

    def override(text: str) -> tuple[str, str]:
        if not re.fullmatch(r"\w+\.\w+=.*", text):
            raise ValueError
        key, _, value = text.partition("=")
        return key.lower(), value

    parser = argparse.ArgumentParser(description=about)
    add, names = parser.add_argument, list(methods)
    add("folder", type=Path, help="for the runs, the tables and the figure")
    add("overrides", nargs="*", type=override, metavar="section.key=value", help="for every run")
    add("--methods", nargs="+", choices=names, default=names)
    add("--ranks", type=count, default=ranks, help="default: %(default)s")
    add("--trials", type=count, default=trials, help="for each method; default: %(default)s")
    add("--seeds", type=count, default=3, help="to report; default: %(default)s")
    return parser


def search(
    score: Callable[[Mapping[str, float]], float],
    start: Mapping[str, float],
    factor: float,
    trials: int,
) -> tuple[dict[str, float], bool]:
    """Looks for the values with the greatest score, in at most `trials` calls of `score`.

    Each trial multiplies or divides one of the best values so far by `factor`. The search stays
    with a key until neither helps, and then takes the next key. When all of those have been tried,
    the factor gives way to its square root, twice, and then the search ends. Also returns whether
    the best values are at an edge: whether one of them is the least or the greatest that was tried.
    """

    def values(powers: tuple[float, ...]) -> dict[str, float]:
        pairs = zip(start.items(), powers, strict=True)
        return {key: float(f"{value * factor**power:.3g}") for (key, value), power in pairs}

    scores: dict[tuple[float, ...], float] = {}
    best = trial = (0.0,) * len(start)
    key = 0
    while len(scores) < trials and trial not in scores:
        scores[trial] = score(values(trial))
        # If every trial has diverged, the search goes on from the smallest values.
        best = max(scores, key=lambda powers: (scores[powers], -sum(powers)))
        near = (
            (i, (*best[:i], best[i] + sign / 2**halvings, *best[i + 1 :]))
            for halvings in range(HALVINGS + 1)
            for i in (*range(key, len(start)), *range(key))
            for sign in ((1, -1) if scores[best] > -math.inf else (-1,))
        )
        key, trial = next(((i, powers) for i, powers in near if powers not in scores), (key, best))
    tried = zip(*scores, strict=True)
    return values(best), any(
        b in (min(all_), max(all_)) for b, all_ in zip(best, tried, strict=True)
    )


def mean_and_deviation(results: Sequence[float], digits: int) -> str:
    if diverged := sum(map(math.isnan, results)):
        return f"{diverged} of {len(results)} diverged"
    deviation = f" ± {statistics.stdev(results):.{digits}f}" if len(results) > 1 else ""
    return f"{statistics.mean(results):.{digits}f}{deviation}"


class Study:
    """Runs `program`, whose last line begins with a result, as in `test_accuracy=88.28`."""

    def __init__(self, program: str, options: argparse.Namespace, greater_is_better: bool) -> None:
        for name in ("hearsay", program):
            if not shutil.which(name):
                sys.exit(f"{name} is not on the PATH. Run `make`, and add build/bin to the PATH")
        self.folder: Path = options.folder
        self.folder.mkdir(parents=True, exist_ok=True)
        self._program, self._options = program, options
        self._sign = 1 if greater_is_better else -1
        self._trials: list[dict[str, str | float]] = []
        self._reported: list[Path] = []

    def _sweep(self, folder: Path, experiment: Experiment, seeds: Sequence[int]) -> list[float]:
        """Returns each run's result, or NaN if it diverged. Any other failure ends the script."""
        ini = configparser.ConfigParser(interpolation=None)
        for name, value in experiment.items():
            section, key = name.split(".")
            ini.read_dict({section: {key: str(value)}})
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / "runs.ini", "w") as file:
            ini.write(file)
        command = ["hearsay", "sweep", file.name, "-o", str(folder), "-n", str(self._options.ranks)]
        command += ["--seeds", ",".join(map(str, seeds)), "--", self._program]
        # A sweep prints its table, even after failed runs, unless it was refused or interrupted.
        if not subprocess.run(command, stdout=subprocess.PIPE).stdout:
            sys.exit("the sweep has stopped. If the settings have changed, name another folder")
        return [self._result(folder / f"runs/seed-{seed}") for seed in seeds]

    @staticmethod
    def _result(run: Path) -> float:
        log = (run / "log").read_text(errors="replace")
        found = re.findall(r"^\w+=(\S+) train_seconds=", log, re.M)
        if found and (run / "status").read_text().strip() == "0":
            return float(found[-1])
        if not DIVERGED.search(log):
            sys.exit(f"a run did not finish: see {run / 'log'}")
        return math.nan

    def tune(
        self,
        name: str,
        experiment: Experiment,
        start: Mapping[str, float],
        factor: float,
        settings_for: Callable[[Mapping[str, float]], dict[str, float]] = dict,
    ) -> tuple[dict[str, float], bool]:
        """Returns the best settings that `search` finds, and whether they are at an edge.

        The experiment must take its result on held-out data. If the searched values are not
        settings themselves, `settings_for` converts them.
        """

        def score(searched: Mapping[str, float]) -> float:
            values = settings_for(searched)
            folder = self.folder / "tuning" / name / ",".join(f"{k}={v}" for k, v in values.items())
            (result,) = self._sweep(folder, {**experiment, **values}, [TUNING_SEED])
            self._trials.append({"name": name, "values": folder.name, "result": result})
            pd.DataFrame(self._trials).to_csv(self.folder / "trials.csv", index=False)
            return -math.inf if math.isnan(result) else self._sign * result

        best, is_at_edge = search(score, start, factor, self._options.trials)
        return settings_for(best), is_at_edge

    def measure(self, name: str, experiment: Experiment) -> list[float]:
        """Runs the seeds that are reported, and returns their results."""
        self._reported.append(self.folder / "reported" / name)
        return self._sweep(self._reported[-1], experiment, range(1, self._options.seeds + 1))

    def tidy_table(self) -> pd.DataFrame:
        """The metrics of the reported runs. tidy.csv also has any seeds of an earlier study."""
        path = self.folder / "tidy.csv"
        subprocess.run(["hearsay", "report", *self._reported, "--tidy", "-o", path], check=True)
        table = figures.read_table(path)
        seeds: int = self._options.seeds
        return table[table["seed"].astype(int) <= seeds].copy()

    def write_table(self, rows: Sequence[Sequence[str]]) -> None:
        """Prints the rows as Markdown, and writes them to table.md. The first is the heading."""
        lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
        text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        (self.folder / "table.md").write_text(text, encoding="utf-8")
        print(text, end="")

    def write_figure(self, table: pd.DataFrame, metric: str, x: str, **labels: Any) -> None:
        """Draws a curve for each method, on a logarithmic x axis, as figure.pdf and figure.svg."""
        try:
            figure = figures.draw(table, metric, x, by=["algorithm.name"], log="x", **labels)
        except ValueError as error:
            sys.exit(f"there is no figure: {error}")
        for suffix in ("pdf", "svg"):
            figures.save(figure, self.folder / f"figure.{suffix}")
