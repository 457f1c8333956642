"""Clients by rounds: what the defense did with each update, beside who the client really is."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from fldash.charts.style import KEPT, LEFT_OUT, ROLE_COLORS, TURNED_DOWN, Chart, round_axis, text, tint
from fldash.charts.thinning import thinned
from fldash.core import formatting
from fldash.results.stored_run import StoredRun

MOST_ROUNDS = 150
MOST_ROWS = 120
MOST_NAMES = 16
GRAY = tint(LEFT_OUT, 0.45)


@dataclass(frozen=True)
class Rows:
    """The heatmaps' rows: clients grouped by true role, several to a row if there are many."""

    members: list[np.ndarray]
    labels: list[str]
    groups: list[tuple[str, str]]
    """Each row's group and role."""

    def mean(self, grid: np.ndarray) -> np.ndarray:
        ordered, starts = grid[np.concatenate(self.members)], np.cumsum([0, *map(len, self.members[:-1])])
        present = np.add.reduceat(~np.isnan(ordered), starts, dtype=int)
        return np.add.reduceat(np.nan_to_num(ordered), starts) / np.where(present, present, np.nan)


def rows_of(roster: pd.DataFrame) -> Rows:
    per_row = -(-len(roster) // MOST_ROWS)
    rows, names = Rows([], [], []), roster["name"].tolist()
    for _, group in sorted(roster.groupby("attack"), key=lambda item: (item[0] < 0, item[0])):
        clients, identity = group.index.to_numpy(), (group["group"].iloc[0], group["role"].iloc[0])
        for start in range(0, len(clients), per_row):
            members = clients[start : start + per_row]
            rows.members.append(members)
            rows.labels.append(text(names[members[0]]) + (f" and {len(members) - 1} more" if len(members) > 1 else ""))
            rows.groups.append(identity)
    return rows


def _frame(rows: Rows, first: float, last: float, sites: list[str]) -> dict[str, Any]:
    """The axes, and a strip that shows each group's true role. Sites are named, if they all fit."""
    ticks, names, shapes, top = [], [], [], -0.5
    for (group, role), members in groupby(rows.groups):
        bottom, color = top + len(list(members)), ROLE_COLORS[role]
        ticks.append((top + bottom) / 2)
        names.append(f'<span style="color:{color}">{text(group)}</span>')
        strip = {"x0": -0.022, "x1": -0.004, "y0": top + 0.04, "y1": bottom - 0.04, "fillcolor": color}
        shapes.append({"type": "rect", "xref": "paper", "line": {"width": 0}, **strip})
        if top > 0:
            divider = {"x0": 0, "x1": 1, "y0": top, "y1": top, "line": {"color": LEFT_OUT, "width": 1.5}}
            shapes.append({"type": "line", "xref": "paper", **divider})
        top = bottom
    if 0 < len(sites) <= MOST_NAMES:
        ticks = list(range(len(rows.members)))
        names = [
            f'<span style="color:{ROLE_COLORS[role]}">{text(formatting.short_name(sites[members[0]]))}</span>'
            for members, (_, role) in zip(rows.members, rows.groups, strict=True)
        ]
    y_axis = {"type": "category", "range": [top, -0.5], "tickvals": ticks, "ticktext": names, "ticklabelstandoff": 9}
    return {
        "xaxis": round_axis(first, last),
        "yaxis": y_axis | {"showgrid": False},
        "shapes": shapes,
        "margin": {"b": 80},
    }


def _named_frame(rows: Rows, names: list[str], first: float, last: float) -> dict[str, Any]:
    """The axes where no roles are known: rows are labeled by name, as many as fit."""
    ticks = list(range(0, len(rows.members), -(-len(rows.members) // MOST_NAMES)))
    y_axis = {"type": "category", "range": [len(rows.members) - 0.5, -0.5], "showgrid": False, "tickvals": ticks}
    y_axis["ticktext"] = [text(formatting.short_name(names[rows.members[row][0]])) for row in ticks]
    return {"xaxis": round_axis(first, last), "yaxis": y_axis, "margin": {"b": 80}}


def heatmaps(stored: StoredRun, span: tuple[int, int] | None = None) -> dict[str, Chart]:
    """Weight, clip factor and cluster, for the rounds in `span` or all so far."""
    if stored.roster.empty:
        return {}
    recorded = stored.rounds.loc[slice(*span) if span else slice(None)].index
    shown = thinned(recorded, MOST_ROUNDS)
    rows, grids = rows_of(stored.roster), stored.grids(shown)
    facts = stored.rounds["evidence"].loc[shown].tolist()
    are_shares = any(one["weights_are_shares"] for one in facts)
    weights = grids["weight"] / np.array([1 if are_shares else one["total_weight"] or 1 for one in facts])
    half_step = (shown[1] - shown[0]) / 2 if len(shown) > 1 else 0.5
    ends = shown[0] - half_step, (span[1] if span else stored.run.rounds_total) + half_step
    names = stored.roster["name"].tolist()
    sites = names if stored.run.about.get("sites") else []
    layout = _named_frame(rows, names, *ends) if stored.run.is_recorded else _frame(rows, *ends, sites)
    sampled = f" {len(shown)} of {len(recorded):,} rounds shown." if len(shown) < len(recorded) else ""

    def heatmap(title: str, subtitle: str, values: np.ndarray, hover: str, bar: dict[str, Any], **style: Any) -> Chart:
        bar |= {"orientation": "h", "thickness": 8, "outlinewidth": 0, "y": 0, "yref": "container", "yanchor": "bottom"}
        trace = {
            "type": "heatmap",
            "x": shown,
            "y": rows.labels,
            "z": np.round(values, 6).tolist(),
            "meta": [int(members[0]) for members in rows.members],
            "hoverongaps": False,
            "hovertemplate": f"%{{y}}, round %{{x}}<br>{hover}<extra></extra>",
            "colorbar": bar | {"ypad": 0},
            "ygap": 1 if len(rows.labels) <= 50 else 0,
            "zmin": 0,
            **style,
        }
        return Chart(title, subtitle + sampled, [trace], layout, height=350, tall_subtitle=True)

    weight, clip = rows.mean(weights), rows.mean(grids["clip_factor"])
    weight_name = "Share of coordinates" if are_shares else "Share of the weight"
    decides = (
        "It decides who is kept." if any(one["clusters_used"] for one in facts) else "Only observed, not used here."
    )
    return {
        "weight": heatmap(
            "Who was listened to",
            "Share of coordinates in which the client's value counted."
            if are_shares
            else "Each client's weight in the combined update. Gray: left out.",
            weight,
            f"{weight_name}: %{{z:.1%}}",
            {"tickformat": ".1%", "nticks": 4},
            colorscale=[[0, GRAY], [1e-6, tint(KEPT, 0.15)], [1, KEPT]],
            zmax=float(np.nan_to_num(weight).max()) or 1,
        ),
        "clip": heatmap(
            "Who was turned down",
            "Clip factor: how much of the update's length was left."
            + (" Nothing was clipped." if not (clip < 1).any() else ""),
            clip,
            "Clip factor: %{z:.3f}",
            {"tickvals": [0, 0.5, 1], "ticktext": ["0", "half", "untouched"]},
            colorscale=[
                [0, "#6b3fa8"],
                [0.7, TURNED_DOWN],
                [0.999, tint(TURNED_DOWN, 0.25)],
                [1, tint(TURNED_DOWN, 0.08)],
            ],
            zmax=1,
        ),
        "cluster": heatmap(
            "Who moved with the majority",
            f"HDBSCAN cluster of the directions. {decides}",
            rows.mean(grids["cluster_label"]),
            "Cluster label: %{z:.2~f} (0 is the majority, -1 outside it)",
            {"tickvals": [-0.85, -0.15], "ticktext": ["outside", "in the cluster"]},
            colorscale=[[0, GRAY], [1, KEPT]],
            zmin=-1,
            zmax=0,
        ),
    }
