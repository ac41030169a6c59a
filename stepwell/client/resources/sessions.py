"""Reading, importing and deleting conversations."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, TypeGuard

from msgspec.structs import replace

from stepwell.client.listings import Listing
from stepwell_broker.files.reading import OwnedFiles, read_file
from stepwell_broker.per_process import PerProcess
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.sessions.imports import checked_history
from stepwell_broker.sessions.opening import open_sessions
from stepwell_broker.sessions.stores import SessionInfo, SessionStore
from stepwell_broker.sessions.turns import has_sessions, is_in_redis
from stepwell_broker.submit.arguments import check_agent_name, checked_tenant
from stepwell_broker.submit.requests import owner_of, session_of
from stepwell_shared.definitions.catalogue import AgentInfo
from stepwell_shared.files.file import File
from stepwell_shared.machine.history import marked
from stepwell_shared.machine.state import Session
from stepwell_shared.records.messages import Message
from stepwell_shared.settings import AgentSessions
from stepwell_shared.values import printable


class Sessions:
    """Under user scope each call needs `user_id`, and another user's session doesn't exist."""

    def __init__(self, store: Store, catalogue: Catalogue) -> None:
        self._store = store
        self._catalogue = catalogue
        self._opened = PerProcess(dict[AgentSessions, SessionStore])

    def list(
        self, agent: str, user_id: str | None = None, *, tenant: str | None = None
    ) -> Listing[SessionInfo]:
        """An agent's sessions, newest first. Those in DynamoDB can't be listed.

        Args:
            user_id: The owner. User scope requires it; project scope needs it for an end user's.
            tenant: Whose session it is. Each tenant's are apart, and so are those of none.
        """
        info, kept = self._find(agent)
        owner, tenant = owner_of(info, user_id), checked_tenant(tenant)
        if (
            owner is None
            and _is_an_id(user_id)
            and has_sessions(self._store, agent, user_id, tenant)
        ):
            owner = user_id
        return Listing(partial(kept.list, agent, owner, tenant=tenant))

    def messages(
        self, agent: str, session_id: str, user_id: str | None = None, *, tenant: str | None = None
    ) -> Listing[Message]:
        """The messages of a session's finished turns, oldest first.

        Args:
            user_id: The owner. User scope requires it; project scope needs it for an end user's.
            tenant: Whose session it is. Each tenant's are apart, and so are those of none.
        """
        session, kept = self._locate(agent, session_id, user_id, tenant)
        return Listing(partial(kept.page, session))

    def add(
        self,
        agent: str,
        session_id: str,
        messages: Iterable[Message | Mapping[str, Any]],
        user_id: str | None = None,
        *,
        tenant: str | None = None,
    ) -> int:
        """Add whole turns from elsewhere to a session, and return how many messages that was.

        No guard sees them. A history that a provider would refuse raises INVALID_INPUT.

        Args:
            user_id: The owner. User scope requires it; project scope needs it for an end user's.
            tenant: Whose session it is. Each tenant's are apart, and so are those of none.
        """
        session, kept = self._locate(agent, session_id, user_id, tenant)
        whose = user_id if _is_an_id(user_id) else None
        history = [marked(one, session, whose) for one in checked_history(messages)]
        self._store.require_replicas()
        kept.add(session, history)
        return len(history)

    def file(
        self,
        agent: str,
        session_id: str,
        file_id: str,
        user_id: str | None = None,
        *,
        tenant: str | None = None,
    ) -> File:
        """Read a file of a session's finished turns. Raise NOT_FOUND for any other.

        Args:
            user_id: The owner. User scope requires it; project scope needs it for an end user's.
            tenant: Whose session it is. Each tenant's are apart, and so are those of none.
        """
        session, _ = self._locate(agent, session_id, user_id, tenant)
        return read_file(OwnedFiles(self._store, session), file_id)

    def delete(
        self, agent: str, session_id: str, user_id: str | None = None, *, tenant: str | None = None
    ) -> bool:
        """Delete a session, and return whether there was one. Raise CONFLICT under a live turn.

        Args:
            user_id: The owner. User scope requires it; project scope needs it for an end user's.
            tenant: Whose session it is. Each tenant's are apart, and so are those of none.
        """
        session, kept = self._locate(agent, session_id, user_id, tenant)
        self._store.require_replicas()
        return kept.delete(session)

    def _locate(
        self, agent: str, session_id: str, user_id: str | None, tenant: str | None
    ) -> tuple[Session, SessionStore]:
        """Under project scope, an end user's own session comes before the shared one."""
        info, kept = self._find(agent)
        session = session_of(info, session_id, user_id, checked_tenant(tenant))
        if session.owner is None and _is_an_id(user_id):
            own = replace(session, owner=user_id)
            if is_in_redis(self._store, own) or (own.external and kept.page(own, None, 1).items):
                return own, kept
        return session, kept

    def _find(self, agent: str) -> tuple[AgentInfo, SessionStore]:
        check_agent_name(agent)
        info = self._catalogue.require(agent)
        # The workers say where sessions are. The AWS profile to reach them by is this machine's.
        config = AgentSessions.model_validate(info.session_store)
        config = config.model_copy(update={"auth": self._store.settings.agent_sessions.auth})
        if config not in (opened := self._opened.get()):
            opened[config] = open_sessions(self._store.replicated(), config)
        return info, opened[config]


def _is_an_id(user_id: object) -> TypeGuard[str]:
    return isinstance(user_id, str) and user_id != "" and printable(user_id) == user_id
