import json

from fldash.reports.run_report import report
from fldash.results.detection import left_out_table
from fldash.results.left_out import over_all_rounds
from fldash.results.stored_run import StoredRun
from fldash.results.tiles import tiles
from tests.helpers import small, sql, stored

FLIPPERS = {"name": "sign_flip", "clients": 2}


def by_label(store, run):
    controls = {kind: StoredRun(store, control) for kind, control in store.controls(run).items()}
    return {tile.label: tile for tile in tiles(StoredRun(store, run), controls)}


def test_a_warm_up_gives_two_labeled_rates(store, home):
    run = stored(store, small(rounds=8, defense="fedmdd", attacks=[FLIPPERS | {"end": 6}]))
    shown, written = by_label(store, run), report(store, [run.id])
    compared = over_all_rounds(store, [run.id])[run.id]
    for label, attacking, rate in [
        ("Attackers left out", 1, compared.attackers),
        ("Honest left out", 0, compared.honest),
    ]:
        query = "SELECT avg(NOT selected) FROM client_rounds WHERE attacking = ? AND round > ?"
        [(overall,)], [(judged,)] = sql(home, query, attacking, 0), sql(home, query, attacking, 3)
        assert 0 < overall < judged
        assert (shown[label].value, shown[label].against) == (f"{overall:.1%}", "Over all rounds")
        assert shown[label].value == f"{rate:.1%}"
        assert shown[label].notes[0] == f"{judged:.1%} over the rounds in which it judged"
        assert shown[label].notes[0] in written

    table = left_out_table(StoredRun(store, run)).set_index("Really")
    assert table.index.tolist() == ["Sign flipping", "Honest", "Sign flipping, while not attacking"]
    assert table.loc["Sign flipping"].to_dict() == {
        "Left out over all rounds": "50.0% (6 of 12)",
        "Left out over the rounds in which it judged": "100.0% (6 of 6)",
    }
    assert "50.0% (6 of 12)" in written


def test_one_rate_is_enough_where_every_round_is_judged_and_none_where_none_is(store):
    krum = by_label(store, stored(store, small(defense="krum", attacks=[FLIPPERS])))
    assert krum["Honest left out"].notes == ()
    median = stored(store, small(defense="median", attacks=[FLIPPERS]))
    assert by_label(store, median)["Honest left out"].against == "No client is judged as a whole"
    assert left_out_table(StoredRun(store, median)) is None


def test_a_rate_from_some_rounds_is_not_called_one_over_all(store):
    run = stored(store, small(rounds=4, record_every=2, defense="krum", attacks=[FLIPPERS]))
    assert by_label(store, run)["Honest left out"].against == "Over all recorded rounds"


def test_each_targeted_attack_shows_its_peak_and_its_final_success(store, home):
    flip = {"name": "label_flip", "clients": 1, "sources": [6], "target": 0}
    attacks = [{"name": "backdoor", "clients": 1}, FLIPPERS, flip]
    run = stored(store, small(rounds=5, defense="median", attacks=attacks), controls=True)
    sql(home, "UPDATE rounds SET success_by_attack = ?", json.dumps({"0": 0.0, "2": 0.0}))
    for round, rates in enumerate([(0.1, 0.1), (0.39, 0.2), (0.3, 0.3), (0.15, 0.4), (0.07, 0.5)], start=1):
        success = json.dumps(dict(zip("02", rates, strict=True)))
        sql(home, "UPDATE rounds SET success_by_attack = ? WHERE run_id = ? AND round = ?", success, run.id, round)
    notes = by_label(store, run)["Attack success"].notes
    assert notes == (
        "Backdoor: peak 39.0% in round 2, final 7.0%",
        "Label flipping: peak 50.0% in round 5, final 50.0%",
    )
    written = report(store, [run.id])
    assert all(note in written for note in notes)
