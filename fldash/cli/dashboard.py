"""The `ui` command."""

import os
import socket
import sys
from pathlib import Path
from typing import Annotated

import typer

from fldash.core.access import needs_token
from fldash.core.errors import InputError
from fldash.runs import open_store

SHORTEST_TOKEN = 12


def app_path() -> Path:
    """A wheel carries the app inside the package; a checkout has it at the top."""
    package = Path(__file__).parents[1]
    packaged = package / "_app" / "app.py"
    return packaged if packaged.exists() else package.parent / "app.py"


def ui(
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="By default 8501, or the next free one.")] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but this machine's own needs a token.")
    ] = "127.0.0.1",
    read_only: Annotated[bool, typer.Option("--read-only", help="Visitors can look, but change nothing.")] = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask cluster for the Arena to offer.")
    ] = None,
) -> None:
    """Serve the dashboard."""
    open_store()
    if 0 < len(os.environ.get("FLDASH_TOKEN", "")) < SHORTEST_TOKEN:
        raise InputError(f"FLDASH_TOKEN needs at least {SHORTEST_TOKEN} characters. Unset it to have one made.")
    try:
        socket.create_server((host, port or 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, UnicodeError, TypeError) as error:
        raise InputError(
            f"Cannot listen there: {getattr(error, 'strerror', error)}. Choose another --host or --port."
        ) from error
    options = [f"--server.address={host}", *([f"--server.port={port}"] if port else [])]
    if needs_token(host) or os.environ.get("FLDASH_TOKEN"):
        # The token guards whatever name the machine goes by. Streamlit's greeting would look its public address up.
        options += ["--server.allowedHosts=*", "--server.headless=true", "--logger.hideWelcomeMessage=true"]
    if scheduler:
        os.environ["FLDASH_SCHEDULER"] = scheduler
    if read_only:
        os.environ["FLDASH_READ_ONLY"] = "1"
    os.execv(sys.executable, [sys.executable, "-P", "-m", "streamlit", "run", str(app_path()), *options])
