"""Several runs side by side. Those that differ only in their seed form one group."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import mean
from string import ascii_uppercase

import pandas as pd

from fldash.core import formatting
from fldash.core.errors import InputError
from fldash.core.parameters import parameters_of, settings_in_words
from fldash.results import vocabulary
from fldash.results.stored_run import StoredRun
from fldash.runs import Run

OUTCOMES = ("accuracy", "attack_success", "optimality_gap", "tpr", "fpr")


@dataclass(frozen=True)
class Group:
    letter: str
    members: list[StoredRun]

    @property
    def name(self) -> str:
        return f"{self.letter}: {self.members[0].name}"

    @property
    def seeds(self) -> list[StoredRun]:
        """One run for each seed, the most advanced: a repeat is no further evidence."""
        by_progress = sorted(self.members, key=lambda stored: stored.last_round)
        return list({stored.experiment.get("seed"): stored for stored in by_progress}.values())

    def finals(self, metric: str) -> list[float]:
        finished = [stored.run for stored in self.seeds if stored.status == "finished"]
        return [value for run in finished if (value := run.final.get(metric)) is not None]

    def by_round(self, metric: str) -> pd.DataFrame | None:
        """The `mean` over the seeds and, if there are several, the band from `lowest` to `highest`."""
        columns = [stored.rounds[metric] for stored in self.seeds if stored.has(metric)]
        if not columns:
            return None
        # Only rounds that every seed has reached, or the mean would jump where one ends.
        seeds = pd.concat(columns, axis=1).dropna()
        band = {"lowest": seeds.min(axis=1), "highest": seeds.max(axis=1)} if len(columns) > 1 else {}
        return pd.DataFrame({"mean": seeds.mean(axis=1), **band})


def grouped(runs: Sequence[StoredRun]) -> list[Group]:
    from fldash.runs import identity  # loads torch

    by_setup: dict[str, list[StoredRun]] = {}
    for stored in runs:
        # Real federations with equal settings may differ in everything else.
        setup = identity.setup(stored.run) if stored.run.has_experiment else str(stored.id)
        by_setup.setdefault(setup, []).append(stored)
    letters = [*ascii_uppercase, *map(str, range(27, len(by_setup) + 1))]
    return list(map(Group, letters, by_setup.values()))


def outcomes(groups: Sequence[Group], baseline: Group) -> pd.DataFrame:
    rows = [
        {"Runs": f"{group.name} (baseline)" if group is baseline else group.name, "Seeds": _statuses(group)}
        | {vocabulary.METRICS[metric]: _outcome(group, baseline, metric) for metric in OUTCOMES}
        for group in groups
    ]
    table = pd.DataFrame(rows)
    return table.loc[:, (table != formatting.MISSING).any()]


def _outcome(group: Group, baseline: Group, metric: str) -> str:
    values, baseline_values = group.finals(metric), baseline.finals(metric)
    is_rate = metric != "optimality_gap"
    spread = formatting.spread(values, is_rate=is_rate)
    if values and baseline_values and is_rate and group is not baseline:
        return f"{spread} ({formatting.points(mean(values) - mean(baseline_values))})"
    return spread


def _statuses(group: Group) -> str:
    if not group.members[0].run.has_experiment:
        return f"recorded, {group.members[0].status}"
    counts = pd.Series([stored.status for stored in group.seeds]).value_counts()
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def _settings(run: Run) -> dict[str, str]:
    """Described afresh if possible, so that a setting added since the run was stored shows its default."""
    from fldash.engine.experiment import Experiment

    if not run.has_experiment:
        return run.about["settings"] | {"Source": f"{run.about['recorded_from']} federation (run {run.id})"}
    settings = run.about["settings"]
    with suppress(InputError):  # its plug-in or its imported data may be gone
        settings = settings_in_words(Experiment.parse(run.experiment))
    return settings | {"Source": "Simulation"}


def differences(groups: Sequence[Group]) -> pd.DataFrame:
    """One row for each setting in which the groups differ."""
    from fldash.engine.experiment import Experiment

    runs = {group.letter: group.members[0].run for group in groups}
    table = pd.DataFrame({letter: _settings(run) for letter, run in runs.items()})
    # A method's own settings differ only among the groups that use it; an attack that some lack is a difference.
    most_attacks = max(len(run.about["attacks"]) for run in runs.values())
    top_level = [parameter.title for parameter in parameters_of(Experiment).values()]
    top_level += [f"Attack {number + 1}" for number in range(most_attacks)]
    some_lack = table.isna().any(axis=1) & table.index.isin(top_level)
    table = table[(table.nunique(axis=1) > 1) | some_lack]
    return table.fillna(formatting.MISSING).sort_index().rename_axis("Setting").reset_index()
