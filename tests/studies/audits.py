"""Audits that take a second or two, computed in the test's own process."""

from fldash.results import stored_audit
from fldash.results.audit_findings import Findings
from fldash.runs import liveness
from fldash.runs.runner import compute
from fldash.studies import steward
from fldash.studies.audits import launch
from fldash.studies.audits.request import Request
from tests.helpers import small


def queued(store, defense="median", changes=None, **options):
    experiment = small({"rounds": 6, "record_every": 3, "defense": defense} | (changes or {}))
    request = Request.of(experiment, **{"attackers": 3, "budget": 5} | options)
    return launch.launch_audit(store, launch.prepare(request))


def one_run(store, audit_id):
    """As a worker and the steward would, side by side. Returns the run."""

    def after_round(_):
        if any(trial.can_be_settled and trial.cutoff for trial in stored_audit.load(store, audit_id).trials):
            steward.advance(store, audit_id)

    with liveness.as_owner(store.folder) as owner:
        if run := store.claim(owner):
            compute(store, run, on_progress=after_round if "try" in run.name else lambda _: None)
    steward.advance(store, audit_id)
    return run


def finish(store, audit_id):
    while (audit := stored_audit.load(store, audit_id)).is_active:
        one_run(store, audit_id)
    return Findings(audit)


def audited(store, defense="median", changes=None, **options):
    return finish(store, queued(store, defense, changes, **options))
