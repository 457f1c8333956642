"""`fldash sweep` with several worker processes, which it starts itself."""

import json
import subprocess

import tomli_w

from tests.helpers import FLDASH, sql, wait_for, workers_of
from tests.integration.contest import contest, numbers, numbers_from_one_worker
from tests.integration.services import PATIENCE_SECONDS

WORKERS = 3
# A finished run forgets its worker, so the database notes each claim as it is made.
NOTE_CLAIMS = """
CREATE TRIGGER note_claim AFTER UPDATE OF attempt ON runs
BEGIN INSERT INTO claims VALUES (new.id, new.owner); END
"""


def test_several_workers_share_a_sweep_and_give_the_numbers_of_one(store, home, tmp_path):
    # Long enough that the first worker to have loaded its libraries cannot do it all alone.
    values = contest(seeds=range(5)) | {"rounds": 60}
    file = tmp_path / "contest.toml"
    file.write_text(tomli_w.dumps(values))
    sql(home, "CREATE TABLE claims (run_id, worker)")
    sql(home, NOTE_CLAIMS)

    command = [*FLDASH, "sweep", file, "--workers", str(WORKERS), "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=2 * PATIENCE_SECONDS)

    expected = numbers_from_one_worker(values, tmp_path / "alone")
    claims = sql(home, "SELECT run_id, worker FROM claims")
    assert json.loads(done.stdout)["computed"] == len(expected)
    assert sorted(run_id for run_id, _ in claims) == sorted(expected)
    assert 1 < len({worker for _, worker in claims}) <= WORKERS
    assert numbers(store) == expected
    wait_for(lambda: not workers_of(home))
    assert (home / "worker.log").read_text() == ""
