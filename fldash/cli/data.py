"""The `data` commands: importing a user's own table or pictures."""

from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from fldash.cli.manage import warn
from fldash.cli.output import AsJson, errors, out, print_json, printable
from fldash.cli.share import Force
from fldash.cli.sweep import print_table, run_sweep
from fldash.core import limits
from fldash.core.errors import InputError
from fldash.data import imported_files
from fldash.runs import StorageError, open_store

app = typer.Typer(help="Import your own data, and find a defense for it.", no_args_is_help=True, rich_markup_mode=None)
Name = Annotated[str, typer.Argument(help="As `fldash data list` shows it.")]


@app.command()
def add(
    file: Annotated[Path, typer.Argument(help="CSV, TSV, Excel or Parquet; or pictures as .npz.")],
    label: Annotated[str, typer.Option(metavar="COLUMN", help="What the model should predict.")],
    name: Annotated[str | None, typer.Option(help="For experiments to use. By default the file's.")] = None,
    site: Annotated[str | None, typer.Option(metavar="COLUMN", help="Each of its values becomes a client.")] = None,
    threshold: Annotated[float | None, typer.Option(help="Make two classes: up to this, and above it.")] = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Can be repeated.")] = None,
    category: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Its numbers are codes.")] = None,
    missing: Annotated[
        list[str] | None, typer.Option(metavar="VALUE", help="Also means missing, such as -999.")
    ] = None,
    decimal: Annotated[str | None, typer.Option(metavar="MARK", help=". or , where the file leaves it open.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Such as cp1252, if accents come out wrong.")] = None,
    sheet: Annotated[str | None, typer.Option(help="Of a workbook. By default the largest.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a data set of this name.")] = False,
    as_json: AsJson = False,
) -> None:
    """Import a table as a data set."""
    from fldash.data.importing import reading, summary
    from fldash.data.importing.preparing import Choices, prepare

    lists = {"ignore": ignore or [], "categories": category or [], "missing": missing or []}
    choices = Choices.parse({"label": label, "site": site, "threshold": threshold, "decimal": decimal} | lists)
    try:
        if file.stat().st_size > limits.DATA_FILE_MB * 2**20:
            raise InputError(f"A file can be {limits.DATA_FILE_MB:,} MB at most. Import a sample of it.")
        content = file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    imported = prepare(reading.read(content, file.name, encoding=encoding, sheet=sheet), choices)

    from fldash.data.sources.imported import add as add_source

    name = imported_files.name_for(file.name) if name is None else name
    is_changed = imported_files.differs(name, imported)
    add_source(name, imported, replace=replace)
    if is_changed:
        _warn_of_dependents(name)
    for kind in ("notes", "warnings"):
        for line in imported.about[kind]:
            errors.print(f"{kind[:-1].capitalize()}: {printable(line)}")
    if as_json:
        print_json(summary.counts(name, imported.about))
        return
    out.print(printable(f"Imported {name}: {summary.sentence(imported.about)}"), soft_wrap=True)
    print_table(summary.by_site(imported.about))
    out.print(f'Next: fldash data recommend "{name}"')


@app.command("list")
def list_imported(as_json: AsJson = False) -> None:
    """List the imported data sets."""
    from fldash.data.importing import summary

    found = []
    for name, path in imported_files.paths().items():
        try:
            found.append(summary.counts(name, imported_files.check(path)))
        except InputError as error:
            errors.print(f"Warning: {error}")
    if as_json:
        print_json(found)
    elif not found:
        out.print("Nothing is imported yet. Try: fldash data add FILE --label COLUMN --site COLUMN")
    else:
        table = Table(*map(str.capitalize, found[0]), box=None, pad_edge=False)
        for counts in found:
            table.add_row(*map(str, counts.values()))
        out.print(table)


@app.command()
def remove(name: Name) -> None:
    """Remove an imported data set. Its runs can still be viewed."""
    imported_files.path_of(name).unlink()
    _warn_of_dependents(name)
    out.print(f"Removed {name}.")


def _warn_of_dependents(name: str) -> None:
    try:
        warn(open_store().data_warnings(name))
    except StorageError as error:
        warn([f"Which runs rest on '{name}' cannot be told. {error}"])


@app.command()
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
