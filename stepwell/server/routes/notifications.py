"""Notifications, which settle the waits that tools return."""

from fastapi import APIRouter

from stepwell.server.access.roles import Notifier
from stepwell.server.backend import TheClient
from stepwell.server.errors import documented
from stepwell.server.replies.waits import Receipt
from stepwell.server.requests import IdempotencyKey, Notification

router = APIRouter(prefix="/notifications", tags=["notifications"])


@router.post("", response_model=Receipt, responses=documented(400, 409, 413, 415, 429))
async def notify(
    _: Notifier, client: TheClient, body: Notification, idempotency_key: IdempotencyKey = None
) -> object:
    """Settle the oldest wait on a topic. If there is none, keep this for the next."""
    return await client.notify(body.topic, body.data, idempotency_key, body.ttl, tenant=body.tenant)
