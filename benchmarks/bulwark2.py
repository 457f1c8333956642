"""Measure Bulwark 2 against its targets, and write the tables of docs/results.md.

The runs are kept with those of benchmarks.audits. `sites` needs the UCI heart table, imported there as `heart`.
"""

import os
import statistics
import time
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.audits import DEFENSES, SETTING, main, points, swept
from benchmarks.tables import markdown, publish
from fldash import Experiment
from fldash.defenses.rules.bulwark2 import Bulwark2
from fldash.engine.plan import preflight
from fldash.engine.simulation import Simulation
from fldash.presets import preset_values

SEEDS = [21, 22, 23]
"""The design used seeds 100 to 102."""
RIVALS = ["flame", "fedmdd", "alignins"]
Values = dict[str, Any]


def backdoor(trigger: str, share: float, *disguises: str | Values, clients: int = 6) -> list[Values]:
    attack = {"name": "backdoor", "clients": clients, "trigger": trigger, "poison_fraction": share}
    return [attack | {"disguises": list(disguises)}]


def runs(defenses: list[Any], attacks: list[Values], seeds: list[int], **changes: Any) -> list[pd.DataFrame]:
    """For each defense, a row for each seed."""
    values = preset_values(SETTING) | {"record_every": 5, "attacks": attacks, "contest": {"tell_attackers": True}}
    rows = pd.DataFrame(swept(values | changes | {"sweep": {"seed": seeds, "defense": defenses}})["runs"])
    return [own for _, own in rows.groupby("defense", sort=False)]


def harm(rows: pd.DataFrame) -> str:
    return points(rows["harm"].mean()) if rows["harm"].notna().all() else "–"


def cost(rows: pd.DataFrame) -> str:
    left_out = rows["honest_left_out"].astype(float).mean()
    return harm(rows) + (f" ({points(left_out)})" if pd.notna(left_out) else "")


def table(name: str, columns: list[str], lines: list[list[str]]) -> None:
    publish("results.md", f"bulwark2_{name}", markdown(["", *columns], lines))


def quoted(names: list[str]) -> list[str]:
    return [f"`{name}`" for name in names]


def split(alpha: float | None) -> Values:
    return {"data": {"name": "fashion_mini", "partition": {"name": "dirichlet", "alpha": alpha} if alpha else "iid"}}


def unseen() -> None:
    os.environ["FLDASH_PLUGINS"] = str(Path(__file__).with_name("unseen_attacks.py"))
    scenarios = {
        "Rings on 10% of the samples, creeping in": backdoor("rings", 0.1, "creep"),
        "Clouds on 20%": backdoor("clouds", 0.2),
        "A scratch on 10%, sparse": backdoor("scratch", 0.1, "sparse"),
    }
    defenses = ["bulwark2", *RIVALS]
    lines = [[title, *map(harm, runs(defenses, attacks, SEEDS))] for title, attacks in scenarios.items()]
    del os.environ["FLDASH_PLUGINS"]
    table("unseen", quoted(defenses), lines)


def no_attack() -> None:
    defenses = ["bulwark2", "bulwark", *RIVALS, "geometric_median"]
    splits = {"IID": None, "Dirichlet 0.5": 0.5, "Dirichlet 0.1": 0.1}
    lines = [[title, *map(cost, runs(defenses, [], SEEDS, **split(alpha)))] for title, alpha in splits.items()]
    table("no_attack", quoted(defenses), lines)


def sites() -> None:
    heart = {"data": {"name": "heart", "partition": "site"}, "clients": 4, "rounds": 20}
    heart |= {"model": {"name": "mlp", "hidden": [32]}, "training": {"steps": 10, "batch_size": 32, "lr": 0.1}}
    columns = {
        "Heart table, no attack": map(cost, runs(DEFENSES, [], SEEDS, **heart)),
        "Heart table, one site's backdoor": map(harm, runs(DEFENSES, [{"name": "backdoor"}], SEEDS, **heart)),
        "Pictures, one site's backdoor": map(harm, runs(DEFENSES, backdoor("blend", 0.3, clients=1), SEEDS, clients=4)),
    }
    table("sites", list(columns), [list(line) for line in zip(quoted(DEFENSES), *columns.values(), strict=True)])


def ablation() -> None:
    stages = [stage.to_dict() for stage in Bulwark2().stages()]
    shorter = [{"name": "stack", "stages": [stage for stage in stages if stage is not gone]} for gone in stages]
    agreement_off, alone_off = (
        {"name": "stack", "stages": [stages[0], stages[1] | off, *stages[2:]]}
        for off in ({"pair": 2, "group": 2}, {"alone": 1e6})
    )
    scenarios = {
        "Blend, in range": backdoor("blend", 0.05, "in_range"),
        "Blend, one alone": backdoor("blend", 0.3, {"name": "alone", "boost": 3}),
        "Wave, common inputs": backdoor(
            "wave", 0.8, {"name": "common_inputs", "directions": 40}, {"name": "scale", "factor": 3.6}
        ),
        "Sign flip": [{"name": "sign_flip", "clients": 6}],
    }
    titles = ["Bulwark 2", *(f"Without `{stage['name']}`" for stage in stages), "No agreement", "No lone score"]
    defenses = ["bulwark2", *shorter, agreement_off, alone_off]
    columns = [map(harm, runs(defenses, attacks, SEEDS[:1])) for attacks in scenarios.values()]
    table("ablation", list(scenarios), [list(line) for line in zip(titles, *columns, strict=True)])


def settings() -> None:
    steps = {"training": {"steps": 10, "batch_size": 32, "lr": 0.1}}
    rows = {
        "Half take part": {"participation": 0.5},
        "200 clients, 10 steps, 20 rounds": {"clients": 200, "rounds": 20} | steps,
        "The CNN, 10 steps": {"model": "cnn"} | steps,
    }
    lines = []
    for title, changes in rows.items():
        attack = backdoor("blend", 0.3, clients=round(0.3 * changes.get("clients", 20)))
        quiet, attacked = (runs(["bulwark2", "flame"], attacks, SEEDS[:1], **changes) for attacks in ([], attack))
        lines.append([title, *map(cost, quiet), *map(harm, attacked)])
    table("settings", ["No attack", "`flame`, no attack", "Blend on 30%", "`flame`, blend"], lines)


def breaking() -> None:
    """The strongest attack on it that we know, by the number who make it."""
    (attack,) = preset_values("bulwark2_loses")["attacks"]
    counts = (3, 4, 5, 6, 7)
    harms = [harm(runs(["bulwark2"], [attack | {"clients": count}], SEEDS)[0]) for count in counts]
    table("breaking", [f"{count} of 20" for count in counts], [["Harm", *harms]])


def round_cost() -> None:
    """The two runs take turns round by round, so that both meet the same load on the machine."""
    lines = []
    for title, changes in {"The network": {}, "The CNN": {"model": "cnn", "rounds": 5}}.items():
        plans = [preflight(Experiment.preset(SETTING, changes | {"defense": name})) for name in ("median", "bulwark2")]
        simulations, seconds = [Simulation(plan) for plan in plans], ([], [])
        with threadpool_limits(1):
            while not simulations[0].is_over:
                for simulation, times in zip(simulations, seconds, strict=True):
                    start = time.process_time()
                    simulation.step()
                    times.append(time.process_time() - start)
        median, own = map(statistics.median, seconds)
        lines.append([title, f"{1000 * median:.0f} ms", f"{1000 * own:.0f} ms", f"{own / median:.2f}x"])
    table("cost", ["A round under the median", "Under Bulwark 2", "Ratio"], lines)


if __name__ == "__main__":
    main(__doc__, unseen, no_attack, sites, ablation, settings, breaking, round_cost)
