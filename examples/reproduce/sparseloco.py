"""The comparison of SparseLoCo's paper, on hearsay-gpt: loss against the bytes that rounds send."""

import statistics
from collections.abc import Mapping

from study import Experiment, Study, mean_and_deviation, parser_for

# The model and the text are hearsay-gpt's defaults. A trial is as long as a reported run, but
# never sees the end of the text, on which the reported loss is taken.
STEPS = 12000
HELD_OUT: Experiment = {"train.reserved": "5%"}
# A method's bytes are fixed, so that the search cannot buy a lower loss with them.
METHODS: dict[str, Experiment] = {
    "allreduce": {},
    "diloco": {"algorithm.period": 28, "compression.method": "int8"},
    "sparseloco": {},
}
SENT_PER_STEP = 1 / 320  # of the entries, under sparseloco, whatever its period
START = {
    "allreduce": {"train.lr": 0.004},
    "diloco": {"train.lr": 0.004, "algorithm.outer_lr": 0.5, "algorithm.momentum": 5},
    "sparseloco": {
        "train.lr": 0.004,
        "algorithm.outer_lr": 1,
        "algorithm.error_decay": 20,
        "algorithm.period": 10,
    },
}
# A coefficient β is searched as 1/(1 − β), the number of rounds that it remembers.
COEFFICIENTS = {"algorithm.momentum", "algorithm.error_decay"}
FACTOR = 1.5


def settings_for(searched: Mapping[str, float]) -> dict[str, float]:
    settings = dict(searched)
    for key in COEFFICIENTS & settings.keys():
        settings[key] = round(max(0, 1 - 1 / settings[key]), 3)
    if "algorithm.period" in settings:
        settings["algorithm.period"] = period = max(1, round(settings["algorithm.period"]))
        settings["compression.density"] = round(period * SENT_PER_STEP, 6)
    return settings


def main() -> None:
    options = parser_for(__doc__, METHODS, ranks=4, trials=24).parse_args()
    study = Study("hearsay-gpt", options, greater_is_better=False)
    overrides = dict(options.overrides)
    steps = int(float(overrides.pop("train.steps", STEPS)))

    tuned, losses = {}, {}
    for method in options.methods:
        run = {"algorithm.name": method, **METHODS[method], **overrides}
        trial = {**HELD_OUT, **run, "train.steps": steps}
        best, is_at_edge = study.tune(method, trial, START[method], FACTOR, settings_for)
        words = (f"`{key.split('.')[1]}` {value:g}" for key, value in best.items())
        tuned[method] = ", ".join(words) + "†" * is_at_edge
        whole: Experiment = {"train.steps": steps, "train.reserved": 0, "train.evaluate": "yes"}
        losses[method] = study.measure(method, {**run, **best, **whole})

    table, first = study.tidy_table(), options.methods[0]
    ends = table[table["step"] == steps]
    sent = ends.groupby("algorithm.name")["round_bytes"].mean().reindex(options.methods)
    rows = [["Method", "Tuned", "Loss", f"Above `{first}`", "MB sent", "Times fewer bytes"]]
    for method in options.methods:
        gap = statistics.fmean(losses[method]) / statistics.fmean(losses[first]) - 1
        loss = [mean_and_deviation(losses[method], 3), f"{gap:.1%}"]
        traffic = [f"{sent[method] / 1e6:.1f}", f"{sent[first] / sent[method]:.0f}"]
        rows.append([f"`{method}`", tuned[method], *loss, *traffic])
    study.write_table(rows)
    study.write_figure(table, "validation_loss", "round_bytes", ylabel="Loss, nats per byte")


if __name__ == "__main__":
    main()
