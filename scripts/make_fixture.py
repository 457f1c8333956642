"""Keep a small home folder of the current format for the tests: python -m scripts.make_fixture

Run it once for each new format. The folders of earlier formats stay as they are.
"""

import os
import shutil
import sys

from fldash.runs import Library
from fldash.runs.launch import launch
from fldash.runs.sweep_launch import launch_sweep, prepare
from fldash.sweep import Sweep
from storage.schema import FORMAT
from tests.faults import STATEFUL
from tests.helpers import ROOT, SMALL, after_rounds, drain, small, sql, stored
from tests.tables.samples import add_clinics

folder = ROOT / "tests" / "fixtures" / f"format-{FORMAT}"
if folder.exists():
    sys.exit(f"{folder} exists. Users hold files like it, so a change needs a new format and a migration.")
os.environ["FLDASH_HOME"] = str(folder)
library = Library(folder)
add_clinics()
for number, changes in enumerate(STATEFUL[:-1]):
    experiment = small({"model.hidden": [2]} | changes, name=f"Kept {number}", rounds=7, clients=8, participation=1.0)
    experiment = experiment.changed(
        {"attacks": [one for one in experiment.attacks if one.name not in ("dropout", "straggler")]}
    )
    stored(library, experiment)
    launch(library, experiment)
    drain(library, after_rounds(5))
grid = SMALL | {"name": "Kept sweep", "rounds": 1, "attacks": ["sign_flip"], "sweep": {"defense": ["median"]}}
launch_sweep(library, prepare(Sweep.parse(grid)))
drain(library)
library.database.close()
sql(folder, "VACUUM")
shutil.rmtree(folder / "locks")
(folder / "fldash.lock").unlink(missing_ok=True)
