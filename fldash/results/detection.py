"""What the defense did with the updates, held against the truth where that is known."""

import numpy as np
import pandas as pd

from fldash.core import formatting
from fldash.results import vocabulary
from fldash.results.stored_attacks import attacks_of
from fldash.results.stored_run import NO_ATTACK, StoredRun

DECISIONS = {"kept": "Kept", "turned_down": "Turned down", "left_out": "Left out"}


def decisions(evidence: pd.DataFrame) -> pd.Series:
    """A key of `DECISIONS` for each row."""
    turned_down = (evidence["clip_factor"] < 1) | evidence["reason"].isin(vocabulary.TURNED_DOWN)
    codes = np.select([~evidence["selected"], turned_down], ["left_out", "turned_down"], "kept")
    return pd.Series(codes, evidence.index)


def weight_shares(stored: StoredRun, rounds: list[int], weights: np.ndarray) -> tuple[np.ndarray, bool]:
    """[..., rounds] weights as shares, and whether those are of the coordinates instead of a round's total weight."""
    reports = stored.rounds["evidence"].loc[rounds]
    if any(report["weights_are_shares"] for report in reports):
        return weights, True
    return weights / [report["total_weight"] or 1 for report in reports], False


def funnel(stored: StoredRun, round: int) -> tuple[list[str], list[str]]:
    """What passed each stage, and the round's other facts."""
    reported = stored.facts(round)
    facts = {name: value for name, value in reported["facts"].items() if name != "delta"}
    return (
        [f"{count:,} {vocabulary.label(label)}" for label, count in reported["funnel"]],
        [f"{vocabulary.label(name)} {vocabulary.fact(name, value)}" for name, value in facts.items()],
    )


def verdict_table(stored: StoredRun, round: int) -> pd.DataFrame | None:
    """How many clients of each true type got each verdict, if the defense tells types apart."""
    evidence = stored.evidence_of(round=round)
    if evidence["verdict"].isna().all():
        return None
    if not stored.run.has_truth:
        counted = evidence["verdict"].value_counts().rename(vocabulary.VERDICTS)
        return counted.rename_axis("Verdict").reset_index(name="Nodes")
    counts = pd.crosstab(evidence["group"], evidence["verdict"])
    shown = [code for code in vocabulary.VERDICTS if code != "invalid" or code in counts]
    counts = counts.reindex(columns=list(dict.fromkeys([*shown, *counts])), fill_value=0)
    table = counts.map(lambda count: str(count or "")).rename(columns=vocabulary.VERDICTS)
    families = {NO_ATTACK: "normal"} | {number: attack.family for number, attack in enumerate(attacks_of(stored.run))}
    true_types = stored.roster.groupby("group")["attack"].first().map(families)
    right = [vocabulary.VERDICTS.get(true_types[group], formatting.MISSING) for group in table.index]
    table.insert(0, "Right verdict", right)
    return table.rename_axis(index="Really", columns=None).reset_index()


def shares_by_group(stored: StoredRun) -> pd.DataFrame:
    """For each true group: its `role`, its `say` where 1 is an equal share, and the share `left_out` if judged."""
    totals = stored.group_totals()
    if totals.empty:
        return totals
    say = totals["say"] / totals["updates"]
    return totals[["role"]].assign(say=say, left_out=totals["left_out"] / totals["judged"])


def most_left_out(stored: StoredRun, count: int) -> pd.Series:
    """By name, the share of their rounds in which these clients were left out. Empty if none was judged."""
    shares = pd.Series(stored.left_out_by_client(), dtype=float).reindex(stored.roster.index)
    return shares.dropna().nlargest(count).rename(stored.roster["name"])


def answer_shares(confusion: np.ndarray) -> np.ndarray:
    """[true class, answer] counts as shares of the true class. The diagonal is each class's recall."""
    return confusion / np.where(confusion.any(axis=1), confusion.sum(axis=1), np.nan)[:, None]
