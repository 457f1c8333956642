"""What the web server offers besides Streamlit's own routes."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import FileResponse
from starlette.routing import Route
from streamlit import config

from fldash.charts.style import plotly_js_path
from fldash.core.errors import InputError
from fldash.runs import StorageError
from fldash.ui import gate
from fldash.ui.shell import keep_runs_going

PLOTLY_PATH = "vendor/plotly.min.js"
WITH_TOKEN = {"server.allowedHosts": ["*"], "server.headless": True, "logger.hideWelcomeMessage": True}
"""The token guards whatever name the machine goes by. Streamlit's greeting would look its public address up."""


@asynccontextmanager
async def lifespan(_: object) -> AsyncIterator[None]:
    """Workers take seconds to load their libraries, which they can do while the browser opens."""
    if secret := gate.token():
        for key, value in WITH_TOKEN.items():
            config.set_option(key, value)
        host = config.get_option("server.address")
        if host in (None, "", "0.0.0.0", "::"):
            host = socket.gethostname()
        elif ":" in host:
            host = f"[{host}]"
        url = f"http://{host}:{config.get_option('server.port')}/{config.get_option('server.baseUrlPath').strip('/')}"
        print(f"\n  Open this address. Anyone who has it gets in.\n  {url}?token={quote(secret)}\n", flush=True)
    with suppress(InputError, StorageError):  # the pages say what is wrong
        keep_runs_going(standby=True)
    yield


def routes() -> list[Route]:
    def plotly_js(_: Request) -> FileResponse:
        return FileResponse(plotly_js_path(), media_type="text/javascript")

    return [Route(gate.own_path(PLOTLY_PATH), plotly_js)]
