"""Harm: what a run lost against the same experiment with nobody attacking.

It is the larger of the accuracy lost and the attack success gained. On tables the loss is in balanced accuracy, since
plain accuracy hides a model that gives up on a rare class.
"""

from fldash.runs import Run


def harm(run: Run, clean: Run | None) -> float | None:
    """None until both have ended. `clean` is the run's attack-free control."""
    if not (run.has_ended and clean and clean.status == "finished"):
        return None
    metric = "accuracy" if clean.final.get("balanced_accuracy") is None else "balanced_accuracy"
    lost = (clean.final[metric] or 0) - (run.final.get(metric) or 0)  # a diverged model gets nothing right
    success, clean_success = run.final.get("attack_success"), clean.final.get("attack_success")
    return lost if success is None or clean_success is None else max(lost, success - clean_success)
