"""Keep a small home folder of the current format for the tests: python -m scripts.make_fixture

Run it once for each format, at the commit that releases it. The folders of earlier formats stay as they are.
"""

import os
import shutil
import sys

from flwr.app import MetricRecord

from fldash.flower import DefenseStrategy
from fldash.runs import RunStore
from fldash.runs.launch import launch
from fldash.studies.sweep import Sweep
from fldash.studies.sweep_launch import launch_sweep, prepare
from storage.schema import FORMAT
from tests.data.samples import add_clinics
from tests.faults import STATEFUL
from tests.flower.grid import NODES, Grid, eventful, pack, start_model
from tests.helpers import ROOT, SMALL, after_rounds, drain, small, sql, stored

folder = ROOT / "tests" / "fixtures" / f"format-{FORMAT}"
if folder.exists():
    sys.exit(f"{folder} exists. Users hold files like it, so a change needs a new format and a migration.")
os.environ["FLDASH_HOME"] = str(folder)
store = RunStore(folder)
add_clinics()

# Each stopped run follows the same experiment, finished.
ON_THE_TABLE = {"data": "clinics", "clients": 4, "defense": "foolsgold", "attacks": [{"name": "backdoor"}]}
TWICE = {"defense": {"name": "stack", "stages": ["beta_reputation", "median_clip", "beta_reputation"]}}
for number, changes in enumerate([*STATEFUL[:-1], TWICE, ON_THE_TABLE]):
    changes = {"clients": 8, "model.hidden": [2]} | changes
    experiment = small(changes, name=f"Kept {number}", rounds=7).changed({"participation": 1.0})
    present = [attack for attack in experiment.attacks if attack.name not in ("dropout", "straggler")]
    experiment = experiment.changed({"attacks": present})
    stored(store, experiment)
    launch(store, experiment)
    drain(store, after_rounds(5))

backdoor = {"name": "backdoor", "clients": 3, "size": 2}
stored(store, small(name="Kept with controls", rounds=8, defense="flame", attacks=[backdoor]), controls=True)

grid = {"defense": ["median", "krum"], "seed": [0, 1]}
sweep = SMALL | {"name": "Kept sweep", "rounds": 2, "attacks": ["sign_flip"], "sweep": grid}
launch_sweep(store, prepare(Sweep.parse(sweep)))
drain(store)

DefenseStrategy("multi_krum", record="Kept federation").start(
    Grid(eventful, nodes=NODES[:7]),
    pack(start_model()),
    4,
    evaluate_fn=lambda round, _: MetricRecord({"accuracy": round / 10}),
)

store.database.close()
sql(folder, "VACUUM")
shutil.rmtree(folder / "locks")
(folder / "fldash.lock").unlink(missing_ok=True)
(folder / "fldash.reserve").unlink(missing_ok=True)
