"""One HTML file that tells the story of some runs, and needs nothing else to open."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fldash.charts import comparison, curves, detection, heatmaps, inspection
from fldash.charts.style import Chart, draw_js, plotly_js_path
from fldash.core.errors import InputError
from fldash.core.toml_files import write_toml
from fldash.reports.tables import table_html
from fldash.results import outcome, sites, stored_attacks, vocabulary
from fldash.results.stored_run import StoredRun
from fldash.runs import Run, RunStore


def page(template: str, **values: Any) -> str:
    folder = Path(__file__).with_name("templates")
    environment = Environment(loader=FileSystemLoader(folder), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"payloads": _payloads, "table": table_html}
    script = plotly_js_path().read_text(encoding="utf-8").replace("</script", "<\\/script") + draw_js()
    return environment.get_template(template).render(script=script, **values)


def _payloads(charts: Iterable[Chart | None]) -> list[dict[str, Any]]:
    return [chart.payload() for chart in charts if chart]


def _pictures(store: RunStore, run: Run, controls: dict[str, Run]) -> tuple[str, str]:
    """The sticker's 2 x 2 as HTML, or else why it is missing."""
    if not stored_attacks.has_sticker(run) or run.status != "finished":
        return "", ""
    from fldash.reports.sticker import Gallery

    undefended = controls.get("undefended")
    models = {"With no defense": undefended} if undefended and undefended.status == "finished" else {}
    models[f"With {run.about['defense']}" if run.about["is_defended"] else "With no defense"] = run
    try:
        gallery = Gallery(store, run)
        return gallery.grid(models, gallery.recognized(list(models.values()), gallery.choices())), ""
    except InputError as error:
        return "", f"The pictures cannot be shown. {error}"


def _section(store: RunStore, stored: StoredRun) -> dict[str, Any]:
    run, last = stored.run, stored.last_round
    control_runs = store.controls(run)
    controls = {kind: StoredRun(store, one) for kind, one in control_runs.items()}
    section = {
        "run": run,
        "summary": stored_attacks.describe(run),
        "outcome": outcome.outcome(stored, controls),
        "notices": [*run.notices, *outcome.control_notices(run, control_runs)],
        "attacks": list(zip(run.experiment.get("attacks", []), run.about["attacks"], strict=True)),
        "toml": write_toml(run.experiment),
        "last": last,
        "no_truth": vocabulary.NO_TRUTH,
    }
    if not last:
        return section
    steps, facts = inspection.funnel(stored, last)
    return section | {
        "tiles": outcome.tiles(stored, controls),
        "curves": curves.headline(stored, controls).values(),
        "pictures": _pictures(store, run, control_runs),
        "heatmaps": heatmaps.heatmaps(stored).values(),
        "groups": [*detection.by_group(stored), *curves.facts(stored).values()],
        "verdicts": detection.verdict_table(stored, last),
        "funnel": " → ".join(steps) + "".join(f"; {fact}" for fact in facts),
        "inspection": inspection.round_charts(stored, last).values(),
        "sites": sites.site_table(stored),
        "sites_note": sites.NOTE,
        "classes": detection.by_class(stored, controls),
    }


def report(store: RunStore, run_ids: Sequence[int]) -> str:
    histories = [StoredRun(store, store.get(run_id)) for run_id in dict.fromkeys(run_ids)]
    compared = None
    if len(histories) > 1:
        groups = comparison.grouped(histories)
        compared = {
            "curves": [comparison.curve(groups, metric) for metric in ("accuracy", "attack_success", "optimality_gap")],
            "outcomes": comparison.outcomes(groups, groups[0]),
            "differences": comparison.differences(groups),
        }
    title = f"{len(histories)} runs compared" if compared else histories[0].run.name
    return page("report.html", title=title, compared=compared, sections=[_section(store, one) for one in histories])
