"""Putting measured tables into the docs."""

import re
from collections.abc import Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def markdown(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [head, ["---"] * len(head), *rows])


def publish(page: str, name: str, text: str) -> None:
    """Replace what stands between a table's two markers, and show it."""
    path, block = DOCS / page, f"<!-- {name} -->\n{text}\n<!-- end -->"
    print(block, flush=True)
    content, found = re.subn(f"<!-- {name} -->.*?<!-- end -->", lambda _: block, path.read_text("utf-8"), flags=re.S)
    path.write_text(content if found else f"{content}\n{block}\n", "utf-8")


def published_rows(page: str, name: str) -> list[list[str]]:
    """The body of a table that `publish` wrote."""
    block = (DOCS / page).read_text("utf-8").partition(f"<!-- {name} -->\n")[2].partition("<!-- end -->")[0]
    return [line[2:-2].split(" | ") for line in block.splitlines()[2:]]
