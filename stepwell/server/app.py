"""The routes, put together."""

from importlib.metadata import version

from fastapi import Depends, FastAPI

from stepwell.server.access.roles import hide_from_end_users
from stepwell.server.access.tenancy import keep_to_the_tenant
from stepwell.server.access.tokens import Keyring
from stepwell.server.backend import Backend
from stepwell.server.errors import answer_errors, documented
from stepwell.server.middleware import RequestChecks
from stepwell.server.query_names import refuse_near_misses
from stepwell.server.routes import (
    agents,
    approvals,
    chat,
    fleet,
    notifications,
    schedules,
    sessions,
)
from stepwell.server.routes.admin import audit, budgets, costs, erasures, tenants
from stepwell.server.routes.console import serve_console
from stepwell.server.routes.runs import batches, events, files, lifecycle, overview
from stepwell_shared.settings import Server


def make_app(backend: Backend, keyring: Keyring, settings: Server) -> FastAPI:
    app = FastAPI(
        title="Stepwell",
        version=version("stepwell"),
        description="Submit and follow runs, decide approvals, and set budgets. "
        "Money is in micros: millionths of a US dollar.",
        # FastAPI's own pages load their scripts from elsewhere.
        docs_url=None,
        redoc_url=None,
        dependencies=[
            Depends(hide_from_end_users),
            Depends(keep_to_the_tenant),
            Depends(refuse_near_misses),
        ],
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.backend = backend
    most = backend.store.settings.files.max_bytes
    app.add_middleware(RequestChecks, keyring=keyring, settings=settings, max_file_bytes=most)
    answer_errors(app)
    parts = (
        lifecycle,
        overview,
        events,
        files,
        batches,
        approvals,
        notifications,
        schedules,
        sessions,
        budgets,
        costs,
        tenants,
        audit,
        erasures,
        chat,
        agents,
        fleet,
    )
    for router in (*(part.router for part in parts), lifecycle.short_ids, sessions.recent):
        app.include_router(router, prefix="/v1", responses=documented(401, 403, 422, 503))
    app.include_router(fleet.probes)
    serve_console(app)
    return app
