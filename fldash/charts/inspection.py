"""One round as the defense saw it, from stored evidence alone. Color is its decision, shape the truth."""

from typing import Any

import numpy as np
import pandas as pd

from fldash.charts.style import DECISIONS, KEPT, LEFT_OUT, ROLE_SYMBOLS, TURNED_DOWN, Chart, Trace, text
from fldash.core import formatting
from fldash.results import vocabulary
from fldash.results.stored_run import StoredRun

HEIGHT = 330


def decisions(evidence: pd.DataFrame) -> pd.Series:
    """Kept, turned down or left out, for each row."""
    turned_down = (evidence["clip_factor"] < 1) | evidence["reason"].isin(vocabulary.TURNED_DOWN)
    return pd.Series(
        np.select([~evidence["selected"], turned_down], ["Left out", "Turned down"], "Kept"), evidence.index
    )


def funnel(stored: StoredRun, round: int) -> tuple[list[str], list[str]]:
    """What passed each stage, and the round's other facts."""
    reported = stored.facts(round)
    facts = {name: value for name, value in reported["facts"].items() if name != "delta"}
    return (
        [f"{count:,} {vocabulary.label(label)}" for label, count in reported["funnel"]],
        [f"{vocabulary.label(name)} {vocabulary.fact(name, value)}" for name, value in facts.items()],
    )


def _points(evidence: pd.DataFrame, x: Any, y: Any, colors: pd.Series, legend: dict[str, str]) -> list[Trace]:
    hover = [
        text(name if role not in vocabulary.ROLES else f"{name}, really {group.lower()}")
        + f"<br>{text(formatting.capital(vocabulary.reason(reason)))}"
        for name, role, group, reason in evidence[["name", "role", "group", "reason"]].itertuples(index=False)
    ]
    marker = {
        "color": colors.map(legend).tolist(),
        "symbol": evidence["role"].map(ROLE_SYMBOLS).tolist(),
        "size": 11 if len(evidence) <= 100 else 6,
        "opacity": 0.85,
    }
    shared = {"type": "scatter", "mode": "markers"}
    dots = {"x": list(x), "y": list(y), "marker": marker, "meta": evidence["client"].tolist(), "showlegend": False}
    keys = [(name, {"color": color, "symbol": "square"}) for name, color in legend.items() if name in set(colors)]
    keys += [
        (f"Really {name.lower()}", {"color": LEFT_OUT, "symbol": ROLE_SYMBOLS[role]})
        for role, name in vocabulary.ROLES.items()
        if role in set(evidence["role"])
    ]
    return [
        shared | dots | {"hovertext": hover, "hoverinfo": "text"},
        *(shared | {"x": [None], "y": [None], "name": name, "marker": key | {"size": 9}} for name, key in keys),
    ]


def _chart(title: str, subtitle: str, traces: list[Trace], layout: dict[str, Any]) -> Chart:
    legend = {"itemclick": False, "itemdoubleclick": False, "entrywidth": 76}
    return Chart(title, subtitle, traces, layout | {"legend": legend, "showlegend": True}, HEIGHT, tall_subtitle=True)


def update_map(evidence: pd.DataFrame, facts: dict[str, Any]) -> Chart:
    shown = evidence.dropna(subset="map_x")
    clusters = pd.Series(np.where(shown["cluster_label"] >= 0, "In the cluster", "Outside it"), shown.index)
    traces = _points(shown, shown["map_x"], shown["map_y"], clusters, {"In the cluster": KEPT, "Outside it": LEFT_OUT})
    reach = max(2.2, 1.1 * float(np.abs(shown[["map_x", "map_y"]].to_numpy()).max(initial=0)))
    axis = {"range": [-reach, reach], "showticklabels": False}
    use = "which decides who is kept" if facts["clusters_used"] else "only observed here"
    subtitle = f"Updates that point alike lie close. Color: the HDBSCAN cluster, {use}."
    return _chart("Who points which way", subtitle, traces, {"xaxis": axis, "yaxis": axis})


def _against_line(evidence: pd.DataFrame, column: str, line: float | None, name: str) -> tuple[list[Trace], dict]:
    shown = evidence.dropna(subset=column).sort_values(column, kind="stable")
    values = shown[column]
    traces = _points(shown, range(len(shown)), values, decisions(shown), DECISIONS)
    if line is not None:
        style = {"color": TURNED_DOWN, "dash": "dash", "width": 1.5}
        ends = {"x": [-0.5, len(shown) - 0.5], "y": [line, line], "name": f"{name} {formatting.number(line)}"}
        traces.append({"type": "scatter", "mode": "lines", "line": style, "hoverinfo": "name", **ends})
    is_wide = len(values) and values.min() > 0 and values.max() > 100 * values.min()
    y_axis = (
        {"type": "log", "exponentformat": "power", "minorloglabels": "none"}
        if is_wide
        else {"type": "linear", "rangemode": "tozero"}
    )
    return traces, {"xaxis": {"visible": False}, "yaxis": y_axis}


def round_charts(stored: StoredRun, round: int) -> dict[str, Chart | None]:
    evidence, facts = stored.evidence_of(round=round), stored.facts(round)
    if evidence.empty:
        return {}
    bound = facts["facts"].get("clip_bound")
    subtitle = "Each update's length (norm), in order" + ("." if bound is None else ", against the clip bound.")
    charts: dict[str, Chart | None] = {
        "map": update_map(evidence, facts),
        "norms": _chart("How hard each pushed", subtitle, *_against_line(evidence, "update_norm", bound, "Bound")),
    }
    if facts["score_name"] and evidence["score"].notna().any():
        subtitle = f"Each client's {vocabulary.label(facts['score_name'])}, in order."
        scores = _against_line(evidence, "score", facts["threshold"], "Threshold")
        charts["scores"] = _chart("What the defense measured", subtitle, *scores)
    return charts
