"""One HTML file that tells the story of some runs, and needs nothing else to open."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import tomli_w
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fldash import words
from fldash.charts import comparison, curves, detection, heatmaps, inspection, outcome, sites
from fldash.charts.history import History
from fldash.charts.style import Chart, draw_js, plotly_js_path
from fldash.charts.tables import table_html
from fldash.errors import InputError
from fldash.runs import Library
from storage import Run


def page(template: str, **values: Any) -> str:
    folder = Path(__file__).parent
    environment = Environment(loader=FileSystemLoader(folder), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"payloads": _payloads, "table": table_html}
    script = plotly_js_path().read_text(encoding="utf-8").replace("</script", "<\\/script") + draw_js()
    return environment.get_template(template).render(script=script, **values)


def _payloads(charts: Iterable[Chart | None]) -> list[dict[str, Any]]:
    return [chart.payload() for chart in charts if chart]


def _pictures(library: Library, run: Run, controls: dict[str, Run]) -> tuple[str, str]:
    """The sticker's 2 x 2 as HTML, or else why it is missing."""
    if not outcome.has_sticker(run) or run.status != "finished":
        return "", ""
    from fldash.charts.sticker import Gallery

    undefended = controls.get("undefended")
    models = {"With no defense": undefended} if undefended and undefended.status == "finished" else {}
    models[f"With {run.about['defense']}" if run.about["is_defended"] else "With no defense"] = run
    try:
        gallery = Gallery(library, run)
        return gallery.grid(models, gallery.recognized(list(models.values()), gallery.choices())), ""
    except InputError as error:
        return "", f"The pictures cannot be shown. {error}"


def _section(library: Library, history: History) -> dict[str, Any]:
    run, last = history.run, history.last_round
    control_runs = library.controls(run)
    controls = {kind: History(library, one) for kind, one in control_runs.items()}
    section = {
        "run": run,
        "summary": words.describe(run.experiment, run.about),
        "outcome": outcome.outcome(history, controls),
        "notices": [*run.notices, *outcome.control_notices(run, control_runs)],
        "attacks": list(zip(run.experiment.get("attacks", []), run.about["attacks"], strict=True)),
        "toml": tomli_w.dumps(run.experiment),
        "last": last,
        "no_truth": words.NO_TRUTH,
    }
    if not last:
        return section
    steps, facts = inspection.funnel(history, last)
    return section | {
        "tiles": outcome.tiles(history, controls),
        "curves": curves.headline(history, controls).values(),
        "pictures": _pictures(library, run, control_runs),
        "heatmaps": heatmaps.heatmaps(history).values(),
        "groups": [*detection.by_group(history), *curves.facts(history).values()],
        "verdicts": detection.verdict_table(history, last),
        "funnel": " → ".join(steps) + "".join(f"; {fact}" for fact in facts),
        "inspection": inspection.round_charts(history, last).values(),
        "sites": sites.site_table(history),
        "sites_note": sites.NOTE,
        "classes": detection.by_class(history, controls),
    }


def report(library: Library, run_ids: Sequence[int]) -> str:
    histories = [History(library, library.get(run_id)) for run_id in dict.fromkeys(run_ids)]
    compared = None
    if len(histories) > 1:
        groups = comparison.grouped(histories)
        compared = {
            "curves": [comparison.curve(groups, metric) for metric in ("accuracy", "attack_success", "optimality_gap")],
            "outcomes": comparison.outcomes(groups, groups[0]),
            "differences": comparison.differences(groups),
        }
    title = f"{len(histories)} runs compared" if compared else histories[0].run.name
    return page("report.html", title=title, compared=compared, sections=[_section(library, one) for one in histories])
