"""The defense's decisions held against the truth, group by group; and the model's results class by class."""

import numpy as np
import pandas as pd

from fldash.charts.style import KEPT, LEFT_OUT, LINES, ROLE_COLORS, Chart, scale_to, text
from fldash.core import formatting
from fldash.results import vocabulary
from fldash.results.stored_run import StoredRun

MOST_NODES = 8


def verdict_table(stored: StoredRun, round: int) -> pd.DataFrame | None:
    """How many clients of each true type got each verdict, if the defense tells types apart."""
    evidence = stored.evidence_of(round=round)
    if evidence["verdict"].isna().all():
        return None
    if stored.run.is_recorded:
        counted = evidence["verdict"].value_counts().rename(lambda code: vocabulary.VERDICTS.get(code, code))
        return counted.rename_axis("Verdict").reset_index(name="Nodes")
    types = [attack["family"] for attack in stored.run.about["attacks"]]
    counts = pd.crosstab(evidence["group"], evidence["verdict"])
    shown = [code for code in vocabulary.VERDICTS if code != "invalid" or code in counts]
    counts = counts.reindex(columns=list(dict.fromkeys([*shown, *counts])), fill_value=0)
    table = counts.map(lambda count: str(count or "")).rename(columns=lambda code: vocabulary.VERDICTS.get(code, code))
    attack_of = stored.roster.groupby("group")["attack"].first()
    right = [vocabulary.VERDICTS.get([*types, "normal"][attack_of[group]], formatting.MISSING) for group in table.index]
    table.insert(0, "Right verdict", right)
    return table.rename_axis(index="Really", columns=None).reset_index()


def by_node(stored: StoredRun) -> list[Chart]:
    """With no truth to group by: the nodes that were left out most often."""
    if not (left_out := stored.left_out_by_client()):
        return []
    shares = pd.Series(left_out).reindex(stored.roster.index).dropna().nlargest(MOST_NODES)
    names = stored.roster.loc[shares.index, "name"]
    trace = {"type": "bar", "orientation": "h", "x": shares.tolist(), "y": names.map(text).tolist()}
    trace |= {"marker": {"color": LEFT_OUT}, "texttemplate": "%{x:.0%}", "textposition": "outside", "hoverinfo": "none"}
    layout = {"xaxis": {"range": [0, 1.2], "visible": False}, "yaxis": {"autorange": "reversed", "dtick": 1}}
    subtitle = "Share of its rounds. That alone proves no attack"
    return [Chart("Who was left out most?", subtitle, [trace], layout, height=235)]


def by_group(stored: StoredRun) -> list[Chart]:
    """For each kind of client: how often it was left out, and how much say it had."""
    if stored.run.is_recorded:
        return by_node(stored)
    groups = stored.group_totals()
    if groups.empty:
        return []

    def bars(title: str, subtitle: str, values: pd.Series, value_format: str, color: str) -> Chart:
        names = [
            f'<span style="color:{ROLE_COLORS[role]}">{text(group)}</span>'
            for group, role in zip(values.index, groups.loc[values.index, "role"], strict=True)
        ]
        trace = {"type": "bar", "orientation": "h", "x": values.tolist(), "y": names, "marker": {"color": color}}
        trace |= {"texttemplate": f"%{{x:{value_format}}}", "textposition": "outside", "hoverinfo": "none"}
        reach = {"range": [0, 1.15 * max(1, values.max())], "visible": False}
        return Chart(title, subtitle, [trace], {"xaxis": reach, "yaxis": {"autorange": "reversed"}}, height=235)

    judged = groups[groups["judged"] > 0]
    subtitle = "Their weight, where 1 is an equal share; attackers while active"
    charts = [bars("Who had a say?", subtitle, groups["say"] / groups["updates"], ".2f", KEPT)]
    if len(judged):
        subtitle = "Detection by type: the share of their updates, over all rounds"
        charts.insert(0, bars("Who was left out?", subtitle, judged["left_out"] / judged["judged"], ".1%", LEFT_OUT))
    return charts


def _recall(confusion: np.ndarray) -> np.ndarray:
    return confusion / np.where(confusion.any(axis=1), confusion.sum(axis=1), np.nan)[:, None]


def by_class(stored: StoredRun, controls: dict[str, StoredRun]) -> list[Chart]:
    if not (found := stored.confusion()):
        return []
    round, confusion = found
    names = [text(name) for name in stored.run.about["classes"]]
    common = {"x": names, "hovertemplate": "%{y:.1%}"}
    recall = [{"type": "bar", "name": "This run", "y": _recall(confusion).diagonal().tolist(), **common}]
    for (kind, control), symbol in zip(controls.items(), ("diamond", "circle-open"), strict=False):
        if theirs := control.confusion(round):
            marker = {"color": LINES[kind]["color"], "symbol": symbol, "size": 9, "line": {"width": 1.5}}
            points = {"name": vocabulary.CONTROLS[kind], "y": _recall(theirs[1]).diagonal().tolist(), "marker": marker}
            recall.append({"type": "scatter", "mode": "markers", **points, **common})
    classes = {"type": "category", "showgrid": False, "dtick": 1 if len(names) <= 20 else None}
    layout = {"xaxis": classes, "yaxis": {"range": [0, 1.05], "tickformat": ".0%"}, "hovermode": "x unified"}
    matrix = {
        "type": "heatmap",
        "x": names,
        "y": names,
        "z": _recall(confusion).tolist(),
        "customdata": confusion.tolist(),
        "texttemplate": "%{customdata}" if len(names) <= 12 else "",
        "textfont": {"size": 10},
        "colorscale": scale_to(KEPT),
        "showscale": False,
        "zmin": 0,
        "zmax": 1,
        "hovertemplate": "%{customdata} samples of %{y} taken for %{x}<extra></extra>",
    }
    return [
        Chart("Which classes suffer?", f"Recall: the share of each class found, in round {round}", recall, layout, 290),
        Chart(
            "What is mistaken for what?",
            "Confusion matrix: true classes down, the model's answers across",
            [matrix],
            {"xaxis": classes, "yaxis": classes | {"autorange": "reversed"}},
            290,
        ),
    ]
