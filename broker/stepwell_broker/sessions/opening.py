"""Choosing the store that the settings name."""

from stepwell_broker.redis.store import Store
from stepwell_broker.sessions.managed import RedisSessions
from stepwell_broker.sessions.stores import SessionStore
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import Session
from stepwell_shared.settings import AgentSessions


def open_sessions(store: Store, config: AgentSessions) -> SessionStore:
    if config.store == "managed":
        return RedisSessions(store)
    try:
        from stepwell_broker.sessions.dynamodb import DynamoSessions
    except ModuleNotFoundError:
        raise StepwellError(
            "INVALID_CONFIG",
            'agent_sessions.store = "dynamodb" needs boto3. Install Stepwell with the extra '
            "`dynamodb`.",
        ) from None
    sessions = DynamoSessions(store, config)
    sessions.check()
    return sessions


def store_of(store: Store, session: Session, configured: SessionStore) -> SessionStore:
    """A turn stays with the store that it was submitted to, whatever was deployed since."""
    return configured if session.external else RedisSessions(store)
