"""The numbers of a figure: reading the tidy table, and the mean and deviation over seeds."""

import os
import warnings
from collections.abc import Sequence
from typing import TextIO

import numpy as np
import pandas as pd

_NEEDED = ("run", "setting", "ranks", "finished", "kind", "metric", "step", "seconds", "value")


def _is_key(column: str) -> bool:
    return "." in column or column == "ranks"


def _is_axis(column: str) -> bool:
    return not _is_key(column) and (column in ("step", "seconds") or column.endswith("_bytes"))


def read_table(source: str | os.PathLike[str] | TextIO) -> pd.DataFrame:
    """Reads a tidy table. Measured columns become numbers, and names and settings stay text."""
    advice = "Make the table with `hearsay report RUN... --tidy`"
    try:
        table = pd.read_csv(source, dtype=str, keep_default_na=False, encoding_errors="replace")
    except (pd.errors.EmptyDataError, pd.errors.ParserError) as error:
        raise ValueError(f"the table is not CSV ({str(error).strip()}). {advice}") from None
    if missing := [column for column in _NEEDED if column not in table]:
        raise ValueError(f"the table has no column '{missing[0]}'. {advice}")
    if (table["value"].fillna("") == "").any():
        raise ValueError("a row of the table is cut short")
    for column in table.columns:
        if _is_axis(column) or column in ("finished", "value"):
            try:
                table[column] = table[column].replace("", "NaN").astype(float)
            except ValueError as error:
                raise ValueError(f"the table's column '{column}' is damaged: {error}") from None
        else:  # The report puts an apostrophe before what a spreadsheet would take for a formula.
            table[column] = table[column].str.replace(r"^'(?=[=+\-@])", "", regex=True)
    return table


def _rows_of(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    names = table["metric"].where(table["kind"] == "scalar", table["kind"] + "." + table["metric"])
    if not (names == metric).any():
        known = ", ".join(names.unique()) or "none"
        raise ValueError(f"the table has no metric '{metric}'. It has: {known}")
    return table[names == metric].sort_values("step", kind="stable")


def _labels(table: pd.DataFrame, x: str, by: Sequence[str]) -> dict[str, str]:
    """The label of each setting's curve, in the table's order."""
    settings = table.drop_duplicates("setting")
    keys = list(by)
    if not by and _is_key(x):
        keys = [key for key in table.columns if _is_key(key) and key != x]
        keys = [key for key in keys if key == "algorithm.name" or settings[key].nunique() > 1]

    def label(row: "pd.Series[str]") -> str:
        if len(keys) <= 1:
            return row[keys[0] if keys else "setting"] or "unset"
        words = (row[k] if k == "algorithm.name" else f"{k}={row[k]}" for k in keys if row[k])
        return " ".join(words) or "unset"

    return {row["setting"]: label(row) for _, row in settings.iterrows()}


def _summarise(places: pd.DataFrame, values: pd.DataFrame) -> pd.DataFrame:
    """Both have a column for each run, and a row for each point."""
    return pd.DataFrame(
        {"x": places.mean(axis=1), "mean": values.mean(axis=1), "deviation": values.std(axis=1)}
    ).assign(runs=values.shape[1])


def _along_runs(rows: pd.DataFrame, x: str) -> pd.DataFrame:
    """The steps that all runs span. A run that did not log at one of them is interpolated."""
    runs = rows["run"].unique()
    rows = rows[np.isfinite(rows["value"]).groupby(rows["run"]).cummin()]

    def by_step(column: str) -> pd.DataFrame:
        wide = rows.assign(cell=rows[column]).groupby(["step", "run"])["cell"].last().unstack()
        wide = pd.DataFrame(wide, columns=runs)
        return wide.interpolate("index", limit_area="inside").dropna()

    return _summarise(by_step(x), by_step("value")) if len(rows) else pd.DataFrame()


def _at_the_end(rows: pd.DataFrame, x: str) -> pd.DataFrame:
    """One point: the runs' last values, at the setting's value of the key `x`."""
    text, last = rows[x].iloc[0], rows.drop_duplicates("run", keep="last")
    try:
        place = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        setting = rows["setting"].iloc[0]
        raise ValueError(f"{x} is '{text}' in '{setting}', but the axis needs a number") from None
    if not (last["finished"] == 1).all() or not np.isfinite(last["value"]).all():
        return pd.DataFrame()
    return _summarise(pd.DataFrame([[place]]), pd.DataFrame([last["value"].to_list()]))


def curves(
    table: pd.DataFrame, metric: str, x: str = "step", by: Sequence[str] = ()
) -> pd.DataFrame:
    """Returns a row for each point to draw: `label`, `x`, `mean`, `deviation` and `runs`.

    `metric` is a scalar's name, `disagreement.sampled` or `disagreement.exact`. If `x` is `step`,
    `seconds` or a column of bytes, each setting is a curve. If it is a key such as `train.alpha`,
    or `ranks`, each setting is a point, made of its runs' last values. `by` names the columns that
    label the curves; by default, all that tell them apart.

    A point always has all of a setting's runs, since a mean over only those that survived would
    flatter it. So a curve ends where its first run ends or diverges, and a warning says so.
    """
    if x not in table or not (_is_axis(x) or _is_key(x)):
        known = ", ".join(column for column in table.columns if _is_axis(column) or _is_key(column))
        raise ValueError(f"the table has no axis '{x}'. It has: {known}")
    by = [by] if isinstance(by, str) else by
    texts = [column for column in table.columns if column == "setting" or _is_key(column)]
    if unknown := [column for column in by if column not in texts]:
        raise ValueError(f"cannot label by '{unknown[0]}'. The table has: {', '.join(texts)}")
    measured = _rows_of(table, metric)
    if measured[x].isna().any():
        run = measured["run"][measured[x].isna()].iloc[0]
        raise ValueError(f"the metrics of {run} are too old to have {x}: use total_bytes")

    parts, owners = [], dict[tuple[str, float], str]()
    for setting, label in _labels(table, x, by).items():
        runs, rows = table[table["setting"] == setting], measured[measured["setting"] == setting]
        part = pd.DataFrame()
        if rows["run"].nunique() == runs["run"].nunique():
            part = (_at_the_end if _is_key(x) else _along_runs)(rows, x)
        reason = f"'{setting}' has a run that diverged, is unfinished or lacks {metric}"
        if part.empty:
            warnings.warn(f"{reason}, so it is left out", stacklevel=2)
            continue
        if not _is_key(x) and not ((rows["finished"] == 1) & np.isfinite(rows["value"])).all():
            warnings.warn(f"{reason}, so its curve ends early", stacklevel=2)
        owner = owners.setdefault((label, part["x"].iloc[0] if _is_key(x) else 0), setting)
        if owner != setting:
            raise ValueError(
                f"'{owner}' and '{setting}' would both be drawn as '{label}': label by more keys"
            )
        parts.append(part.assign(label=label))
    if not parts:
        raise ValueError(f"no setting has {metric} in all of its runs")
    return pd.concat(parts, ignore_index=True)[["label", "x", "mean", "deviation", "runs"]]
