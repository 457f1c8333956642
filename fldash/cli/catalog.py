"""The `methods` command."""

from rich.table import Table

from fldash.cli.output import AsJson, out, print_json


def methods(as_json: AsJson = False) -> None:
    """List every defense, attack, training scheme, model, data set and split."""
    from fldash import catalog

    if as_json:
        print_json([catalog.entry(method) for method in catalog.methods()])
        return
    table = Table("Kind", "Name", "Settings", box=None, pad_edge=False)
    for method in catalog.methods():
        parameters = catalog.parameters(method).values()
        shown = (
            one.name if one.default is None or one.is_method else f"{one.name}={one.default}" for one in parameters
        )
        table.add_row(method.kind, method.name, " ".join(shown))
    out.print(table)
