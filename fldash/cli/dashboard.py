"""The `ui` command."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from fldash.runs import open_library


def app_path() -> Path:
    """A wheel carries the app inside the package; a checkout has it at the top."""
    package = Path(__file__).parents[1]
    packaged = package / "_app" / "app.py"
    return packaged if packaged.exists() else package.parent / "app.py"


def ui(
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="By default 8501, or the next free one.")] = None,
) -> None:
    """Serve the dashboard."""
    open_library()
    options = [f"--server.port={port}"] if port else []
    os.execv(sys.executable, [sys.executable, "-P", "-m", "streamlit", "run", str(app_path()), *options])
