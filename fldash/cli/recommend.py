"""The `data recommend` command."""

from pathlib import Path
from typing import Annotated

import typer

from fldash.cli.data import Name
from fldash.cli.output import AsJson
from fldash.cli.share import Force
from fldash.cli.sweep import run_sweep


def recommend(
    name: Name,
    every_defense: Annotated[bool, typer.Option("--all", help="Try the whole catalog, not a shortlist.")] = False,
    folder: Annotated[Path | None, typer.Option("--out", help="Write the report and tables into this folder.")] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Rank the defenses on this data, with each site compromised in turn."""
    from fldash.studies.recommend import sweep_for

    run_sweep(sweep_for(name, every_defense=every_defense), out=folder, force=force, as_json=as_json)
