"""The scripts of examples/reproduce, at a tiny size, and their search for settings."""

import math
import os
import random
import runpy
import struct
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parents[2] / "examples/reproduce"
sys.path.insert(0, str(SCRIPTS))

from study import search  # noqa: E402

GPT = "train.data=text train.width=8 train.layers=1 train.context=8 train.report_every=20 "
GPT += "train.steps=60 --ranks 2"


@pytest.fixture
def script(command, monkeypatch, capsys):
    """Runs a script in this process, which has imported pandas, and returns its table's cells."""
    monkeypatch.setenv("PATH", f"{Path(command).parent}:{os.environ['PATH']}")
    Path("text").write_text("the quick brown fox jumps over the lazy dog. " * 60)

    def run(name, arguments):
        monkeypatch.setattr(sys, "argv", [name, "out", *arguments.split()])
        runpy.run_path(str(SCRIPTS / name), run_name="__main__")
        table = capsys.readouterr().out
        assert table == Path("out/table.md").read_text()
        assert Path("out/figure.pdf").read_bytes().startswith(b"%PDF")
        rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
        return {row[0].strip("`"): row[1:] for row in rows}

    return run


def recipes(stage):
    return [path.read_text() for path in Path("out", stage).rglob("recipe")]


@pytest.mark.parametrize(
    "peak, limit, trials, best, is_at_edge",
    [(4, 99, 4, 4, False), (0.5, 99, 4, 0.5, False), (64, 99, 3, 4, True)]
    + [(1.4, 99, 4, 1.41, False), (1, 0.3, 4, 0.25, False)],
)
def test_the_search_spends_its_trials_on_the_way_to_the_peak(peak, limit, trials, best, is_at_edge):
    tried = []

    def score(values):
        tried.append(values["a"])
        return -abs(math.log(values["a"] / peak)) if values["a"] < limit else -math.inf

    assert search(score, {"a": 1}, 2, trials) == ({"a": best}, is_at_edge)
    assert len(set(tried)) == len(tried) == trials


def test_the_search_moves_each_key():
    def score(values):
        return -abs(values["a"] - 2) - abs(values["b"] - 5)

    assert search(score, {"a": 1, "b": 10}, 2, 9) == ({"a": 2, "b": 5}, False)


def test_the_search_stays_with_a_key_and_ends_when_its_steps_are_fine():
    tried = []

    def score(values):
        tried.append((values["a"], values["b"]))
        return -abs(values["a"] - 1) - abs(values["b"] - 4)

    assert search(score, {"a": 1, "b": 1}, 2, 99) == ({"a": 1, "b": 4}, False)
    assert tried[:7] == [(1, 1), (2, 1), (0.5, 1), (1, 2), (1, 4), (1, 8), (2, 4)]
    assert len(tried) == 16


def test_sparselocos_search_keeps_the_share_of_entries_that_a_step_sends():
    settings_for = runpy.run_path(str(SCRIPTS / "sparseloco.py"))["settings_for"]
    searched = {"train.lr": 0.1, "algorithm.period": 6.67, "algorithm.error_decay": 20}
    assert settings_for(searched) == {
        "train.lr": 0.1,
        "algorithm.period": 7,
        "algorithm.error_decay": 0.95,
        "compression.density": 7 / 320,
    }


def test_relaysgd_tunes_every_method_without_the_test_set(script):
    Path("data").mkdir()
    for part, count in (("train", 10064), ("t10k", 10)):
        with open(f"data/{part}-images-idx3-ubyte", "wb") as images:
            images.write(
                struct.pack(">4i", 0x803, count, 28, 28) + random.Random(1).randbytes(7840)
            )
            images.truncate(16 + count * 784)
        labels = struct.pack(">2i", 0x801, count) + bytes(i % 10 for i in range(count))
        Path(f"data/{part}-labels-idx1-ubyte").write_bytes(labels)
    tiny = "train.data=data train.hidden=2 train.epochs=1 train.validation=9000 train.batch=500"
    table = script("relaysgd.py", f"{tiny} --ranks 2 --trials 1 --seeds 1 --alphas 0.1")
    assert len(table) == 7 and all(row[1] == "0.05†" for row in table.values())
    assert all(f">{method}<" in Path("out/figure.svg").read_text() for method in table)
    trials, reported = recipes("tuning"), recipes("reported")
    assert len(trials) == len(reported) == 7
    assert all("validation = 9000\n" in text and "seed = 0\n" in text for text in trials)
    assert all("validation = 0\n" in text and "seed = 1\n" in text for text in reported)


def test_sparseloco_reports_the_bytes_of_rounds_and_resumes(script):
    arguments = f"{GPT} --trials 1 --seeds 1"
    table = script("sparseloco.py", arguments)
    assert 1 == int(table["allreduce"][-1]) < int(table["diloco"][-1])
    assert int(table["sparseloco"][-1]) > 10
    assert [text.count("reserved = 5%\n") for text in recipes("tuning")] == [1] * 3

    logs = {path: path.read_text() for path in Path("out").rglob("log")}
    assert script("sparseloco.py", arguments) == table
    assert {path: path.read_text() for path in Path("out").rglob("log")} == logs
    with pytest.raises(SystemExit, match="another folder"):  # The sweep refuses to mix two models.
        script("sparseloco.py", f"train.heads=2 {arguments}")


def test_a_run_that_diverges_is_a_result_and_any_other_failure_is_fatal(script):
    once = "--trials 1 --seeds 1 --methods allreduce"
    with pytest.raises(SystemExit, match="a run did not finish: see out/tuning/allreduce/"):
        script("sparseloco.py", f"train.heads=3 {GPT} {once}")
    unstable = f"train.weight_decay=1000 {GPT.replace('steps=60', 'steps=1500')} {once}"
    with pytest.warns(match="its curve ends early"):
        assert script("sparseloco.py", unstable)["allreduce"][1] == "1 of 1 diverged"
    assert Path("out/trials.csv").read_text().endswith("allreduce,train.lr=0.004,\n")
