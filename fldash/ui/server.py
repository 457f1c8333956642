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


def plotly_url() -> str:
    return "/" + "/".join(filter(None, [config.get_option("server.baseUrlPath").strip("/"), "vendor/plotly.min.js"]))


@asynccontextmanager
async def lifespan(_: object) -> AsyncIterator[None]:
    """Workers take seconds to load their libraries, which they can do while the browser opens."""
    if secret := gate.token():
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

    return [Route(plotly_url(), plotly_js)]
