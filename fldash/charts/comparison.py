"""Several runs side by side. Those that differ only in their seed form one group."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from fldash.charts import curves
from fldash.charts.style import SERIES, Chart, Trace, round_axis, tint
from fldash.charts.thinning import thinned
from fldash.core import formatting
from fldash.results import vocabulary
from fldash.results.stored_run import StoredRun
from fldash.runs import Run

OUTCOMES = ("accuracy", "attack_success", "optimality_gap", "tpr", "fpr")
DASHES = ("solid", "dash", "dot", "dashdot")


@dataclass(frozen=True)
class Group:
    letter: str
    members: list[StoredRun]

    @property
    def name(self) -> str:
        return f"{self.letter}: {self.members[0].run.name}"

    @property
    def seeds(self) -> list[StoredRun]:
        """One run for each seed, the most advanced: a repeat is no further evidence."""
        by_progress = sorted(self.members, key=lambda one: one.last_round)
        return list({one.run.experiment.get("seed"): one for one in by_progress}.values())

    def finals(self, metric: str) -> list[float]:
        runs = [one.run for one in self.seeds if one.run.status == "finished"]
        return [value for run in runs if (value := run.final.get(metric)) is not None]


def grouped(histories: Sequence[StoredRun]) -> list[Group]:
    from fldash.runs import identity  # loads torch

    found: dict[str, list[StoredRun]] = {}
    for stored in histories:
        # Real federations with equal settings may differ in everything else.
        key = identity.setup(stored.run) if stored.run.has_experiment else str(stored.run.id)
        found.setdefault(key, []).append(stored)
    return [Group(chr(65 + index) if index < 26 else str(index + 1), one) for index, one in enumerate(found.values())]


def curve(groups: Sequence[Group], metric: str) -> Chart | None:
    traces: list[Trace] = []
    lines, last = [], max(one.run.rounds_total for group in groups for one in group.members)
    for index, group in enumerate(groups):
        columns = [one.rounds[metric] for one in group.seeds if one.has(metric)]
        if not columns:
            continue
        # Only rounds that every seed has reached, or the mean would jump where one ends.
        table, color = pd.concat(columns, axis=1).dropna(), SERIES[index % len(SERIES)]
        table = table.loc[thinned(table.index, curves.MOST_POINTS)]
        if len(columns) > 1:
            rounds, edges = table.index.tolist(), table.max(axis=1).tolist() + table.min(axis=1).tolist()[::-1]
            band = {"x": rounds + rounds[::-1], "y": edges, "fill": "toself", "fillcolor": tint(color, 0.2)}
            traces.append({"type": "scatter", "mode": "none", "hoverinfo": "skip", **band})
        style = {"color": color, "width": 2.5, "dash": DASHES[index % len(DASHES)]}
        lines.append(curves.line(table.mean(axis=1), group.letter, style, ".1%" if curves.is_rate(metric) else ".3g"))
    if not lines:
        return None
    layout = {
        "xaxis": round_axis(0.5, last + 0.5),
        "yaxis": curves.value_axis(metric),
        "annotations": curves.end_labels(lines, metric, 215),
        "showlegend": False,
        "hovermode": "x unified",
        "margin": {"r": 25},
    }
    title, subtitle = curves.HEADINGS[metric]
    if any(one.run.is_recorded and one.has(metric) for group in groups for one in group.members):
        subtitle = f"{vocabulary.METRICS[metric]} as each run measured it, perhaps on different samples"
    return Chart(title, subtitle + ". Band: lowest to highest seed" * bool(traces), traces + lines, layout, 280)


def outcomes(groups: Sequence[Group], baseline: Group) -> pd.DataFrame:
    rows = []
    for group in groups:
        row = {"Runs": group.name + " (baseline)" * (group is baseline), "Seeds": _seeds(group)}
        for metric in OUTCOMES:
            values, base, is_rate = group.finals(metric), baseline.finals(metric), curves.is_rate(metric)
            row[vocabulary.METRICS[metric]] = formatting.spread(values, is_rate=is_rate)
            if values and base and is_rate and group is not baseline:
                row[vocabulary.METRICS[metric]] += (
                    f" ({formatting.points(statistics.mean(values) - statistics.mean(base))})"
                )
        rows.append(row)
    table = pd.DataFrame(rows)
    return table.loc[:, (table != formatting.MISSING).any()]


def _seeds(group: Group) -> str:
    if (run := group.members[0].run).is_recorded:
        return f"recorded, {run.status}"
    statuses = pd.Series([one.run.status for one in group.seeds]).value_counts()
    return ", ".join(f"{count} {status}" for status, count in statuses.items())


def _source(run: Run) -> str:
    return f"{run.about['recorded_from']} federation (run {run.id})" if run.is_recorded else "Simulation"


def differences(groups: Sequence[Group]) -> pd.DataFrame:
    """One row for each setting in which the groups differ."""
    runs = {group.letter: group.members[0].run for group in groups}
    table = pd.DataFrame({letter: run.about["settings"] | {"Source": _source(run)} for letter, run in runs.items()})
    # A method's own settings differ only among the groups that use it; an attack that some lack is a difference.
    is_nested = table.index.str.contains(":")
    table = table[(table.nunique(axis=1) > 1) | (table.isna().any(axis=1) & ~is_nested)]
    return table.fillna(formatting.MISSING).sort_index().rename_axis("Setting").reset_index()
