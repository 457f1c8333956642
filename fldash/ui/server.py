"""What the web server offers besides Streamlit's own routes."""

from starlette.requests import Request
from starlette.responses import FileResponse
from starlette.routing import Route
from streamlit import config

from fldash.charts.style import plotly_js_path


def plotly_url() -> str:
    return "/" + "/".join(filter(None, [config.get_option("server.baseUrlPath").strip("/"), "vendor/plotly.min.js"]))


def routes() -> list[Route]:
    def plotly_js(_: Request) -> FileResponse:
        return FileResponse(plotly_js_path(), media_type="text/javascript")

    return [Route(plotly_url(), plotly_js)]
