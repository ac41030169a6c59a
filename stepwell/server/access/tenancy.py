"""What keeps a token that is tied to a tenant to that tenant's things.

No route has to remember it. While such a token's request is served, `tied_tenant` is set, and the
client looks up every name and lists everything under that tenant. What is left is checked here,
before the route: ids, which belong to no tenant's names, and the budgets that a body names. A route
that is in none of the sets below doesn't exist for a tied token.
"""

import asyncio

from fastapi import Request

from stepwell.server.access.callers import Caller, EndUser
from stepwell.server.errors import Refused
from stepwell_broker.admission.money.budgets import check_reachable
from stepwell_broker.redis.store import Store
from stepwell_broker.runs.records import no_such_run
from stepwell_broker.tenants.totals import is_run_of
from stepwell_broker.waits.approvals import no_such_approval
from stepwell_shared import ids

# Routes, by name. The `id` of these is a run's, and that of the next an approval's.
_OF_A_RUN = {
    *("get_run", "get_run_overview", "wait_for_run", "follow_run"),
    *("steer_run", "cancel_run", "resume_run", "fork_run"),
    *("read_run_file", "describe_run_file"),
}
_OF_AN_APPROVAL = {"get_approval", "get_progress", "approve", "reject", "answer", "resolve"}
# These go through the client, or else hand the broker the tenant that is meant.
_UNDER_THE_TENANT = {
    *("submit_run", "list_runs", "find_runs_by_short_id", "list_approvals", "notify"),
    *("list_batches", "get_batch", "submit_batch", "cancel_batch", "resume_batch"),
    *("list_schedules", "get_schedule", "set_schedule", "delete_schedule"),
    *("pause_schedule", "resume_schedule"),
    *("list_sessions", "list_recent_sessions", "read_session", "add_to_session", "delete_session"),
    *("report_costs", "upload_file", "read_session_file"),
    *("list_audit", "erase_user"),
    *("chat_by_ag_ui", "chat_by_vercel", "read_vercel_messages", "resume_vercel_stream"),
    *("stop_ag_ui_chat", "stop_vercel_chat"),
    *("list_budgets", "get_budget", "list_tenants", "get_tenant", "get_fleet", "get_metrics"),
}
_OF_NO_TENANT = {"list_agents", "get_agent", "get_caller"}
_FOR_THE_OPERATOR = {"set_budget", "delete_budget", "set_tenant", "delete_tenant", "erase_tenant"}


async def keep_to_the_tenant(request: Request) -> None:
    """Stands before every route. Another tenant's id gets the answer of one that never was."""
    caller: Caller | None = getattr(request.state, "caller", None)
    if caller is None:
        return
    _check_query(request, caller)
    if (tenant := caller.tenant) is None:
        return
    store: Store = request.app.state.backend.patient_store
    route, id = request.scope["route"], request.path_params.get("id", "")
    if route.name in _OF_A_RUN:
        if not (ids.is_run_id(id) and await asyncio.to_thread(is_run_of, store, id, tenant)):
            raise no_such_run(id)
    elif route.name in _OF_AN_APPROVAL:
        run_id, _ = ids.place_of_approval(id) or ("", "")
        if not await asyncio.to_thread(is_run_of, store, run_id, tenant):
            raise no_such_approval(id)
    elif route.name in _FOR_THE_OPERATOR:
        raise Refused(403, "a token that is tied to a tenant changes no budget or tenant.")
    elif route.name not in _UNDER_THE_TENANT | _OF_NO_TENANT:
        raise Refused(404, "there is no such route for a token that is tied to a tenant.")
    # An end user names no budget: the settings do.
    if not isinstance(caller, EndUser) and (named := await _budgets_named(request)):
        await asyncio.to_thread(check_reachable, store, named)


def _check_query(request: Request, caller: Caller) -> None:
    named = request.query_params.getlist("tenant")
    # An end user with no tenant is tied to having none.
    is_tied = caller.tenant is not None or isinstance(caller, EndUser)
    if is_tied and set(named) - {caller.tenant}:
        raise Refused(403, "tenant: it is that of the token. Leave it out.")
    known = (field.alias for field in request.scope["route"].dependant.query_params)
    if named and not is_tied and "tenant" not in known:
        # Whoever sent it believes that the request is kept to that tenant.
        cure = "Put it in the body if that has one, or use a token that is tied to the tenant."
        raise Refused(422, f"this route has no query parameter 'tenant'. {cure}")


async def _budgets_named(request: Request) -> list[str]:
    if not (request.scope["route"].body_field and await request.body()):
        return []
    match await request.json():
        case {"budgets": list(names)}:
            return [name for name in names if isinstance(name, str)]
    return []
