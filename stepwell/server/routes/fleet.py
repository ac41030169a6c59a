"""The state of the deployment, for people, for Prometheus and for a health check."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from stepwell.server import replies
from stepwell.server.backend import TheBackend
from stepwell.server.errors import Refused, documented
from stepwell.server.metrics import FleetCollector
from stepwell.server.tokens import Anyone, AnyoneOrUser, Reader
from stepwell_broker.redis.health import ping
from stepwell_broker.registry import fleet
from stepwell_broker.waits import pending
from stepwell_shared.errors import StepwellError

router = APIRouter(tags=["fleet"])
probes = APIRouter(tags=["fleet"], responses=documented(503))


@router.get("/fleet", response_model=replies.Fleet)
def get_fleet(_: Reader, backend: TheBackend) -> object:
    """Read the queues, the live workers, and how many runs and approvals there are."""
    store = backend.store
    workers = fleet.live_workers(store)
    return {
        "queues": fleet.queues(store),
        "workers": workers,
        "served_agents": sorted(
            {one for worker in workers for one in worker.serves if " " not in one}
        ),
        "runs": fleet.count_runs(store),
        "running_steps": fleet.count_running_steps(store),
        "pending_approvals": pending.count_pending(store),
        "flower_url": backend.flower_url,
    }


@router.get("/me", response_model=replies.Caller)
async def get_caller(caller: AnyoneOrUser) -> object:
    """Read the name, roles and groups of the token that asks."""
    return caller


@probes.get("/metrics", response_class=PlainTextResponse, responses=documented(401))
def get_metrics(_: Anyone, backend: TheBackend) -> Response:
    """Read the whole fleet's metrics, for Prometheus. Any token will do, also one with no role."""
    text = generate_latest(FleetCollector(backend.store))
    return Response(text, media_type="text/plain; version=0.0.4")


@probes.get("/healthz", response_model=replies.Health)
def check_health(backend: TheBackend) -> object:
    """Say whether this server can reach Redis. It needs no token."""
    try:
        ping(backend.store)
    except StepwellError:
        # The full message has Redis's address, which is not for strangers.
        raise Refused(503, "the server can't reach Redis.") from None
    return {"status": "ok"}
