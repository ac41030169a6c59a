"""The state of the deployment, for people, for Prometheus and for a health check."""

from collections import Counter

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from stepwell.server.access.roles import Anyone, AnyoneOrUser, Reader
from stepwell.server.backend import TheBackend
from stepwell.server.errors import Refused, documented
from stepwell.server.metrics import FleetCollector, TenantCollector
from stepwell.server.replies.fleet import Caller, Fleet, Health
from stepwell_broker.history.state import read_backlog, some_have_moved
from stepwell_broker.redis.health.servers import ping
from stepwell_broker.registry import fleet
from stepwell_broker.waits import pending
from stepwell_shared.errors import StepwellError

router = APIRouter(tags=["fleet"])
probes = APIRouter(tags=["fleet"], responses=documented(503))


@router.get("/fleet", response_model=Fleet)
def get_fleet(caller: Reader, backend: TheBackend) -> object:
    """Read the queues, the live workers, and how many runs and approvals there are."""
    store = backend.store
    workers = fleet.live_workers(store)
    served = sorted({one for worker in workers for one in worker.serves if " " not in one})
    if tenant := caller.tenant:
        staff = Counter(queue for worker in workers for queue in worker.queues)
        return {
            "queues": [
                {"name": name, "workers": count, "depth": None, "oldest_seconds": None}
                for name, count in sorted(staff.items())
            ],
            "workers": [],
            "served_agents": served,
            "runs": fleet.count_runs(store, tenant),
            "running_steps": None,
            "pending_approvals": pending.count_pending(store, tenant),
            "flower_url": None,
            "history": None,
            "runs_have_moved": some_have_moved(store),
        }
    return {
        "queues": fleet.queues(store),
        "workers": workers,
        "served_agents": served,
        "runs": fleet.count_runs(store),
        "running_steps": fleet.count_running_steps(store),
        "pending_approvals": pending.count_pending(store),
        "flower_url": backend.flower_url,
        "history": read_backlog(store),
        "runs_have_moved": some_have_moved(store),
    }


@router.get("/me", response_model=Caller)
async def get_caller(caller: AnyoneOrUser) -> object:
    """Read the name, roles, groups and tenant of the token that asks."""
    return caller


@probes.get("/metrics", response_class=PlainTextResponse, responses=documented(401, 403, 422))
def get_metrics(caller: Anyone, backend: TheBackend) -> Response:
    """Read the whole fleet's metrics, for Prometheus. Any token will do, also one with no role.

    One that is tied to a tenant gets only that tenant's gauges.
    """
    store, tenant = backend.store, caller.tenant
    text = generate_latest(TenantCollector(store, tenant) if tenant else FleetCollector(store))
    return Response(text, media_type="text/plain; version=0.0.4")


@probes.get("/healthz", response_model=Health)
def check_health(backend: TheBackend) -> object:
    """Say whether this server can reach Redis. It needs no token."""
    try:
        ping(backend.store)
    except StepwellError:
        # The full message has Redis's address, which is not for strangers.
        raise Refused(503, "the server can't reach Redis.") from None
    return {"status": "ok"}
