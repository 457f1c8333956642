"""Compared groups as a table: in words for the page and the report, and in numbers for a spreadsheet."""

from collections.abc import Sequence
from statistics import mean, stdev
from typing import Any

import pandas as pd

from fldash.core import formatting
from fldash.results import best_group, lifespan, vocabulary
from fldash.results.comparison import Group
from fldash.results.comparison_notices import notices
from fldash.results.outcome import badge

FIGURES = ("harm", "accuracy", "balanced_accuracy", "attack_success", "optimality_gap", "tpr", "fpr")
TITLES = vocabulary.METRICS | {"harm": "Harm"}
NOTE = (
    "The judgment is the worst seed's. Figures are the mean ± standard deviation over seeds; in brackets, points "
    "above or below the baseline. Harm is against each run's own attack-free control. Left out is over all rounds."
)


def _leaders(groups: Sequence[Group]) -> list[Group]:
    return [leader for best in best_group.bests(groups) for leader in best.leaders]


def outcomes(groups: Sequence[Group], baseline: Group) -> pd.DataFrame:
    leaders = _leaders(groups)
    rows = []
    for group in groups:
        name = f"{group.name} (baseline)" if group is baseline else group.name
        row = {"Runs": f"{name} ★ best" if group in leaders else name, "Seeds": _statuses(group)}
        row["Judgment"] = _judgment(group)
        rows.append(row | {TITLES[metric]: _figure(group, baseline, metric) for metric in FIGURES})
    table = pd.DataFrame(rows)
    return table.loc[:, (table != formatting.MISSING).any()]


def courses(groups: Sequence[Group]) -> pd.DataFrame:
    """Peak and final success and lifespan, for each group and targeted attack."""
    rows = []
    for group in groups:
        by_attack: dict[str, list[lifespan.Course]] = {}
        for course in (course for stored in group.finished for course in stored.courses):
            by_attack.setdefault(course.label, []).append(course)
        for label, seeds in by_attack.items():
            peak = formatting.spread([course.peak for course in seeds])
            final = formatting.spread([course.final for course in seeds if course.final is not None])
            lived = _lifespan([course.lifespan for course in seeds if course.lifespan])
            rows.append([group.name, label, peak, final, lived])
    table = pd.DataFrame(rows, columns=["Runs", "Attack", "Peak success", "Final success", "Lifespan"])
    return table.loc[:, (table != formatting.MISSING).any()]


def _lifespan(seeds: Sequence[lifespan.Lifespan]) -> str:
    if len(seeds) < 2:
        return str(seeds[0]) if seeds else formatting.MISSING
    bound = "at least " if any(seed.is_lower_bound for seed in seeds) else ""
    return f"{bound}{formatting.spread([seed.rounds for seed in seeds], is_rate=False)} rounds"


def _course_numbers(group: Group) -> dict[str, Any]:
    seeds = [lifespan.figures(stored.run, stored.courses) for stored in group.finished]
    known = {name: [seed[name] for seed in seeds if seed[name] is not None] for name in lifespan.FIGURES}
    bounds = known.pop("lifespan_is_lower_bound")
    row: dict[str, Any] = {}
    for name, values in known.items():
        row[name] = mean(values) if values else None
        row[f"{name}_std"] = stdev(values) if len(values) > 1 else None
    return row | {"lifespan_is_lower_bound": any(bounds) if bounds else None}


def _why_not_judged(group: Group) -> str:
    if not group.run.has_truth:
        return formatting.MISSING
    ended = [stored.run for stored in group.seeds if stored.run.has_ended]
    if not ended:
        return "Not judged: unfinished"
    if all(run.is_control for run in ended):
        return "A control"
    return (
        "Not judged: controls unfinished or gone" if any(run.controls for run in ended) else "Not judged: no controls"
    )


def _judgment(group: Group) -> str:
    if (worst := group.worst) is None:
        return _why_not_judged(group)
    alike = [judgment for judgment in group.judgments if badge(judgment) == badge(worst)]
    if len(alike) == len(group.seeds):
        return badge(worst)
    unjudged = len(group.seeds) - len(group.judgments)
    rest = f"; {unjudged} not judged" if unjudged else ""
    return f"{badge(worst)} ({len(alike)} of {len(group.seeds)} seeds{rest})"


def _figure(group: Group, baseline: Group, metric: str) -> str:
    values, baseline_values = group.finals(metric), baseline.finals(metric)
    is_rate = metric != "optimality_gap"
    shown = formatting.spread(values, is_rate=is_rate)
    if values and baseline_values and is_rate and group is not baseline:
        shown += f" ({formatting.points(mean(values) - mean(baseline_values))})"
    if 0 < len(values) < len(group.finished):
        shown += f", from {formatting.plural(len(values), 'seed')}"
    return shown


def _statuses(group: Group) -> str:
    if not group.run.has_experiment:
        return f"recorded, {group.run.status}"
    counts = pd.Series([stored.status for stored in group.seeds]).value_counts()
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def numbers(groups: Sequence[Group], baseline: Group) -> pd.DataFrame:
    """Rates are fractions. What the page says beside its table goes along, since the file travels without it."""
    leaders = _leaders(groups)
    remarks = " ".join([*best_group.sentences(groups), *notices(groups)])
    rows = []
    for group in groups:
        row: dict[str, Any] = {
            "group": group.letter,
            "name": group.label,
            "runs": " ".join(map(str, group.run_ids)),
            "seeds": len(group.seeds),
            "seeds_finished": len(group.finished),
            "seeds_judged": len(group.judgments),
            "is_baseline": group is baseline,
            "is_best": group in leaders,
            "outcome": group.worst and group.worst.outcome,
            "reason": group.worst and group.worst.reason,
        }
        for metric in FIGURES:
            values, baseline_values = group.finals(metric), baseline.finals(metric)
            name = f"{metric}_all_rounds" if metric in ("tpr", "fpr") else metric
            row[name] = mean(values) if values else None
            row[f"{name}_std"] = stdev(values) if len(values) > 1 else None
            row[f"{name}_vs_baseline"] = mean(values) - mean(baseline_values) if values and baseline_values else None
        rows.append(row | _course_numbers(group) | {"remarks": remarks})
    return pd.DataFrame(rows)
