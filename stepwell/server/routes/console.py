"""The console's own files."""

import hashlib
from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

FOLDER = Path(__file__).parents[1] / "console"


class _Unchanging(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "max-age=31536000, immutable"
        return response


def serve_console(app: FastAPI) -> None:
    """The files' address has their digest, so a browser keeps them until one of them changes.

    To ask again about each of them takes seconds on a slow network.
    """
    digest = hashlib.sha256()
    for file in sorted(FOLDER.rglob("*.*")):
        digest.update(file.read_bytes())
    folder = f"console/{digest.hexdigest()[:12]}"
    page = (FOLDER / "index.html").read_text("utf-8").replace('"console/', f'"{folder}/')
    app.mount(f"/{folder}", _Unchanging(directory=FOLDER))
    app.mount("/console", StaticFiles(directory=FOLDER))

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def console() -> HTMLResponse:
        return HTMLResponse(page)
