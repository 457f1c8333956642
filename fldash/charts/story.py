"""One client: its data, its history, and what became of its update in a round."""

from dataclasses import dataclass

import pandas as pd

from fldash.charts.inspection import decisions
from fldash.charts.style import DECISIONS, ROLE_COLORS, Chart, round_axis, text
from fldash.charts.thinning import thinned
from fldash.core import formatting
from fldash.results import vocabulary
from fldash.results.stored_run import StoredRun

MOST_BARS = 300


@dataclass(frozen=True)
class Story:
    truth: str
    record: str
    sentence: str
    charts: dict[str, Chart | None]


def round_sentence(stored: StoredRun, client: int, round: int) -> str:
    everyone, facts = stored.evidence_of(round=round), stored.facts(round)
    own = everyone[everyone["client"] == client]
    if own.empty:
        return f"Round {round}: no update came from it."
    row, median = own.iloc[0], everyone["update_norm"].median()
    parts = [f"Round {round}: {vocabulary.reason(row['reason'])}."]
    if pd.notna(row["update_norm"]) and median > 0:
        times = row["update_norm"] / median
        shown = f"{times:.1f}" if 0.1 <= times < 100 else formatting.number(times)
        parts.append(f"Its update was {shown} times the median size.")
    if row["selected"] and row["clip_factor"] != 1:
        parts.append(f"It counted at {formatting.percent(row['clip_factor'])} of its length.")
    if pd.notna(row["score"]):
        against = (
            "" if facts["threshold"] is None else f", against a threshold of {formatting.number(facts['threshold'])}"
        )
        parts.append(f"Its {vocabulary.label(facts['score_name'])} was {formatting.number(row['score'])}{against}.")
    if pd.notna(row["verdict"]):
        parts.append(f"The defense's verdict: {vocabulary.VERDICTS.get(row['verdict'], row['verdict']).lower()}.")
    details = row["details"] if isinstance(row["details"], dict) else {}
    parts += [
        f"{formatting.capital(vocabulary.label(k))}: {formatting.number(v)}."
        for k, v in details.items()
        if v is not None
    ]
    return " ".join(parts)


def _truth(stored: StoredRun, client: int) -> str:
    own, attacks = stored.roster.loc[client], stored.run.about["attacks"]
    if stored.run.is_recorded:
        claims = f"It claims {formatting.plural(own['samples'], 'sample')}. " if own["samples"] else ""
        return claims + vocabulary.NO_TRUTH
    holds = f"It holds {formatting.plural(own['samples'], 'sample')}."
    if own["attack"] < 0:
        return f"Really honest. {holds}"
    role = "an attacker" if own["role"] == "attacker" else "honest but unreliable"
    return f"Really {role} ({own['group'].lower()}). {holds} {attacks[own['attack']]['idea']}"


def story(stored: StoredRun, client: int, round: int) -> Story:
    own, past = stored.roster.loc[client], stored.evidence_of(client=client)
    past = past[past["round"] <= stored.last_round].set_index("round")
    past["decision"] = decisions(past) if len(past) else ""
    counts = past["decision"].value_counts()
    told = ", ".join(f"{name.lower()} in {counts[name]:,}" for name in DECISIONS if name in counts)
    record = f"Of {formatting.plural(len(past), 'recorded round')} it was {told}." if told else "It has sent nothing."

    shown = past.loc[thinned(past.index, MOST_BARS)]
    facts = stored.rounds["evidence"].loc[shown.index]
    are_shares = any(one["weights_are_shares"] for one in facts)
    shares = shown["weight"] / [1 if are_shares else one["total_weight"] or 1 for one in facts]

    def by_round(title: str, subtitle: str, values: pd.Series, value_format: str) -> Chart:
        traces = [
            {
                "type": "scatter",
                "mode": "markers",
                "name": name,
                "cliponaxis": False,
                "marker": {"color": color, "size": 7},
            }
            | {
                "x": chosen.index.tolist(),
                "y": chosen.tolist(),
                "hovertemplate": f"Round %{{x}}: %{{y:{value_format}}}",
            }
            for name, color in DECISIONS.items()
            if len(chosen := values[shown["decision"] == name])
        ]
        y_axis = {"rangemode": "tozero", "tickformat": value_format}
        layout = {"xaxis": round_axis(0.5, stored.run.rounds_total + 0.5), "yaxis": y_axis, "showlegend": True}
        return Chart(title, subtitle, traces, layout | {"margin": {"b": 75}})

    classes = {"type": "bar", "x": [text(name) for name in stored.run.about["classes"]], "y": own["class_counts"]}
    classes |= {"marker": {"color": ROLE_COLORS[own["role"]]}, "hovertemplate": "%{y} samples of %{x}<extra></extra>"}
    data = Chart("Its data", "Samples by true class", [classes], {"xaxis": {"type": "category"}})
    say = "Share of coordinates" if are_shares else "Share of the weight"
    charts: dict[str, Chart | None] = {
        "data": None if stored.run.is_recorded else data,
        "weight": by_round("Its say", say, shares, ".1%"),
        "norm": by_round("How hard it pushed", "The length of its update", shown["update_norm"], ".3~g"),
    }
    return Story(_truth(stored, client), record, round_sentence(stored, client, round), charts)
