"""A sweep's results as tables."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from fldash.core import formatting
from fldash.results.judgment import judge
from fldash.results.sites import MOST_SITES
from fldash.results.stored_sweep import StoredSweep

NUMBERS = ("attacker_share", "accuracy", "attack_success", "honest_left_out", "harm")
MEASURES = {"harm": "Harm", "accuracy": "Accuracy", "attack_success": "Attack success"}
STATES = {"running": "under way", "queued": "under way", "refused": "cannot work"}
SERIOUS_HARM = 0.1


class Separation(NamedTuple):
    """How far one defense is behind another, with a 95% interval."""

    difference: float
    margin: float
    """Infinite with one seed."""

    @property
    def is_clear(self) -> bool:
        return self.difference > self.margin

    def __str__(self) -> str:
        if math.isinf(self.margin):
            return "One seed cannot separate them"
        verdict = "worse" if self.is_clear else "the evidence cannot separate them"
        return f"{formatting.points(self.difference)} ± {100 * self.margin:.1f}: {verdict}"


def separation(differences: pd.Series, test_rows: float = math.inf) -> Separation:
    """What paired seeds say of a difference, by Student's t.

    All seeds share one test set, so it is widened by the chance in how many rows the two answer differently.
    """
    from scipy.stats import t

    if len(differences) < 2:
        return Separation(differences.mean(), math.inf)
    of_seeds = t.ppf(0.975, len(differences) - 1) * differences.std() / math.sqrt(len(differences))
    return Separation(differences.mean(), math.hypot(of_seeds, 1.96 * math.sqrt(abs(differences.mean()) / test_rows)))


class SweepResults:
    def __init__(self, sweep: StoredSweep) -> None:
        self.sweep = sweep
        self.runs = pd.DataFrame(map(self._row, sweep.cells)).astype(
            dict.fromkeys(NUMBERS, float) | {"run_id": "Int64"}
        )
        """One row for each cell and seed."""
        self.defenses, self.scenarios = (self.runs[key].unique().tolist() for key in ("defense", "scenario"))

    def _row(self, cell: dict[str, Any]) -> dict[str, Any]:
        run, controls = self.sweep.runs.get(cell["run_id"]), cell["controls"]
        found = {kind: self.sweep.runs[control] for kind, control in controls.items() if control in self.sweep.runs}
        judgment = run and judge(run, found)
        final = run.final if run and run.status == "finished" else {}
        return {key: cell[key] for key in ("defense", "scenario", "curve", "seed", "attacker_share")} | {
            "run_id": run and run.id,
            "status": run.status if run else "refused" if cell["problem"] else "deleted",
            "accuracy": 0.0 if run and run.status == "diverged" else final.get("accuracy"),
            "attack_success": final.get("attack_success"),
            "honest_left_out": final.get("fpr"),
            "harm": judgment and judgment.harm,
            "problem": (run.error if run else cell["problem"]) or "",
        }

    def means(self, measure: str) -> pd.DataFrame:
        """[scenarios, defenses]."""
        means = self.runs.groupby(["scenario", "defense"])[measure].mean().unstack()
        return means.reindex(index=self.scenarios, columns=self.defenses)

    def texts(self, measure: str) -> pd.DataFrame:
        """[scenarios, defenses]: mean and spread over seeds, and what became of those without a figure."""
        found: dict[tuple[str, str], list[Any]] = {}
        for row in self.runs.itertuples():
            found.setdefault((row.scenario, row.defense), []).append(row)

        def text(rows: list[Any]) -> str:
            values = [value for row in rows if pd.notna(value := getattr(row, measure))]
            others = [STATES.get(row.status, row.status) for row in rows if row.status != "finished"]
            notes = [
                state if others.count(state) == len(rows) else f"{others.count(state)} {state}"
                for state in dict.fromkeys(others)
            ]
            return "; ".join([formatting.spread(values)] * bool(values) + notes) or formatting.MISSING

        cells = [[text(found[scenario, defense]) for defense in self.defenses] for scenario in self.scenarios]
        return pd.DataFrame(cells, self.scenarios, self.defenses)

    def table(self, measure: str) -> pd.DataFrame:
        return self.texts(measure).rename_axis("Scenario").reset_index()

    @cached_property
    def worst(self) -> pd.DataFrame:
        """Each defense's worst scenario. Those with no result for some scenario come last: theirs may be worse."""
        harm = self.means("harm").dropna(how="all").dropna(axis=1, how="all")
        if harm.empty:
            return pd.DataFrame(columns=["scenario", "harm", "missing"])
        worst = pd.DataFrame({"scenario": harm.idxmax(), "harm": harm.max(), "missing": harm.isna().sum()})
        return worst.sort_values(["missing", "harm"], kind="stable")

    @cached_property
    def _worst_by_seed(self) -> dict[str, pd.Series]:
        by_seed = self.runs.set_index(["defense", "scenario", "seed"])["harm"].sort_index()
        return {defense: by_seed[defense, scenario].dropna() for defense, scenario in self.worst["scenario"].items()}

    @property
    def test_rows(self) -> int:
        return min((run.about["test_samples"] for run in self.sweep.runs.values()), default=1)

    @cached_property
    def _effective_test_rows(self) -> float:
        """Balanced accuracy is as uncertain as plain accuracy on this many rows: a rare class counts as much as any."""
        counts = [
            [count for count in run.about["test_samples_by_class"] if count]
            for run in self.sweep.runs.values()
            if run.final.get("balanced_accuracy") is not None
        ]
        return min((len(sizes) ** 2 / sum(1 / count for count in sizes) for sizes in counts), default=self.test_rows)

    def _behind_first(self, defense: str) -> Separation:
        differences = self._worst_by_seed[defense] - self._worst_by_seed[self.worst.index[0]]
        return separation(differences.dropna(), self._effective_test_rows)

    def _against_first(self, defense: str) -> str:
        if missing := self.worst.at[defense, "missing"]:
            return f"No result in {formatting.plural(missing, 'scenario')}"
        if defense == self.worst.index[0]:
            return formatting.MISSING
        return str(self._behind_first(defense))

    def conclusion(self) -> list[str]:
        """The answer, in sentences."""
        if self.worst.empty:
            return []
        (first, *others), best = self.worst.index, self.worst.iloc[0]
        is_partial = self.sweep.is_active or self.sweep.can_resume
        figures = f"{formatting.percent(best['harm'])} harm, against {best['scenario']}"
        found = [f"{'So far, ' * is_partial}{first} has the best worst case: {figures}."]
        if is_partial:
            return found
        complete = [defense for defense in others if not self.worst.at[defense, "missing"]]
        if close := [defense for defense in complete if not self._behind_first(defense).is_clear]:
            found.append(f"The evidence cannot separate it from: {', '.join(close)}.")
        if best["harm"] > SERIOUS_HARM:
            found.append("That harm is serious: none of these defenses stops every attack here.")
        return found

    def honest_left_out(self) -> pd.DataFrame:
        """[defenses, sites], if the clients are sites and all runs have ended."""
        run = next(iter(self.sweep.runs.values()), None)
        if not run or self.sweep.is_active or run.experiment["data"]["partition"]["name"] != "site":
            return pd.DataFrame()
        sites, rows = run.about["sites"][:MOST_SITES], []
        for defense in self.worst.index:
            shares = self.sweep.honest_left_out(
                self.runs.loc[self.runs["defense"] == defense, "run_id"].dropna().tolist()
            )
            rows.append([defense, *(formatting.percent(shares.get(site)) for site in sites)])
        return pd.DataFrame(rows, columns=["Defense" + " " * ("Defense" in sites), *sites])

    def ranking(self) -> pd.DataFrame:
        quiet = self.runs[self.runs["attacker_share"] == 0].groupby("defense")[["harm", "honest_left_out"]].mean()
        seeds, rows = self._worst_by_seed, []
        for defense, worst in self.worst.iterrows():
            rows.append(
                {
                    "Defense": defense,
                    "Worst harm": f"{formatting.spread(seeds[defense].tolist())} (n={len(seeds[defense])})",
                    "Against": worst["scenario"],
                    "Cost with no attack": formatting.percent(quiet["harm"].get(defense)),
                    "Honest left out then": formatting.percent(quiet["honest_left_out"].get(defense)),
                    "Compared with the first": self._against_first(defense),
                }
            )
        return pd.DataFrame(rows)

    def breaking_points(self) -> dict[str, pd.DataFrame]:
        """For each attack that was tried with several numbers of attackers: harm, [their share, defenses]."""
        groups = self.runs.dropna(subset="harm").groupby("curve", sort=False)
        tables = {str(name): rows.pivot_table("harm", "attacker_share", "defense") for name, rows in groups}
        return {name: table.reindex(columns=self.defenses) for name, table in tables.items() if len(table) > 1}

    def problems(self) -> pd.DataFrame:
        keys = ["defense", "scenario", "problem"]
        troubled = self.runs[self.runs["status"].isin(["refused", "failed"])].drop_duplicates(keys)
        shared_by = troubled.groupby(["defense", "problem"])["scenario"].transform("size")
        troubled = troubled.assign(
            status=troubled["status"].replace(STATES),
            scenario=troubled["scenario"].mask((shared_by == len(self.scenarios)) & (shared_by > 1), "All"),
        ).drop_duplicates(keys)
        return troubled[["defense", "scenario", "status", "problem"]].rename(columns=str.capitalize)
