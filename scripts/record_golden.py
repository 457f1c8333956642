"""Record the numbers of new methods, and of those whose revision has gone up: python -m scripts.record_golden"""

import json

from fldash.runs.identity import revisions
from tests.release import golden

results = golden.recorded()
for name, experiment in golden.cases().items():
    if results.get(name, {}).get("revisions") != revisions(experiment):
        results[name] = {"revisions": revisions(experiment), **golden.measure(experiment)}
        print(f"Recorded {name}.")
lines = [f"{json.dumps(name)}: {json.dumps(result)}" for name, result in results.items()]
golden.FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
