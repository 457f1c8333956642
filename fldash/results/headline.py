"""What stands beside a run's sentence on the live page and in the report."""

from collections.abc import Mapping
from typing import NamedTuple

from fldash.results import outcome
from fldash.results.judgment import judge
from fldash.results.stored_attacks import has_attackers
from fldash.results.stored_run import StoredRun
from fldash.runs import Run


class Headline(NamedTuple):
    word: str
    """Such as "Held". Empty while there is no judgment."""
    tone: outcome.Tone
    sentence: str


def headline(stored: StoredRun, controls: Mapping[str, StoredRun]) -> Headline:
    judgment = judge(stored.run, {kind: control.run for kind, control in controls.items()})
    told = outcome.outcome(stored, controls)
    return Headline(judgment.outcome.capitalize() if judgment else "", told.tone, told.sentence)


def no_controls_note(run: Run) -> str | None:
    """For an attacked run that will never get a judgment."""
    if not run.has_truth or run.controls or not has_attackers(run):
        return None
    if run.is_control:
        return "This run is a control for others, and is not judged itself."
    return "This run has no controls, so it cannot be judged. Clone it, and leave “Also run the controls” on."
