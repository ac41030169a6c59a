"""Who is asking, and what exists for them. Every route that takes a name or an id asks here."""

import asyncio
import hashlib
import logging
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

from msgspec.structs import replace

from stepwell.server.access.views import EndUserView, View
from stepwell.server.errors import Refused
from stepwell_broker.audit.acts import END_USER_PREFIX, acting_as
from stepwell_broker.files.allowances import use_allowance
from stepwell_broker.redis.indexes.pages import Page
from stepwell_broker.redis.store import Store
from stepwell_broker.registry.catalogue import Catalogue
from stepwell_broker.runs.records import read_run
from stepwell_broker.runs.reports.runs import RunSummary
from stepwell_broker.submit.requests import keyed_by_user, submitter
from stepwell_broker.tenants.tied import tied_tenant
from stepwell_broker.waits.approvals import get_approval
from stepwell_broker.waits.pending import Wanted
from stepwell_shared.errors import StepwellError
from stepwell_shared.machine.state import RunSpec
from stepwell_shared.records.approvals import Approval
from stepwell_shared.settings import Jwt, Role

log = logging.getLogger("stepwell.server")

# What an end user may put in a submit. A new option is refused until it is listed here.
_THEIR_OPTIONS = frozenset({"session_id", "if_busy", "files"})


@dataclass(frozen=True)
class Caller:
    """A token with roles. `user_id` is the user that a JWT names.

    Everything exists for it, unless it is tied to a `tenant`: see tenancy.py.
    """

    name: str
    roles: tuple[Role, ...]
    groups: tuple[str, ...] = ()
    user_id: str | None = None
    tenant: str | None = None

    @property
    def view(self) -> View:
        return View()

    def view_of(self, catalogue: Catalogue, agent: str) -> View:
        """Return the view for the messages of an agent's runs and sessions. It blocks."""
        return self.view

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Hold while its request is served.

        It sets the values for every caller: after a large body, asyncio gives the connection's
        next request a copy of this one's context.
        """
        before = keyed_by_user.set(isinstance(self, EndUser))
        tied_before = tied_tenant.set(self.tenant)
        try:
            with acting_as(self.name):
                yield
        finally:
            tied_tenant.reset(tied_before)
            keyed_by_user.reset(before)

    @contextmanager
    def submitting(self) -> Iterator[None]:
        before = submitter.set(self.name)
        try:
            yield
        finally:
            submitter.reset(before)

    def did(self, deed: str) -> None:
        log.info("Token %r%s %s", self.name, of_tenant(self.tenant), deed)

    def whose(self, user_id: str | None) -> str | None:
        """Return the user whose records are meant by a request that names `user_id`."""
        return user_id

    def narrowed(self, wanted: Wanted) -> Wanted | None:
        """Return None if nothing of that kind exists for the caller."""
        return wanted

    def check_choices(self, **given: object) -> None:
        """Refuse these, unless they are None, to a caller who could learn something by them."""

    def own_key(self, idempotency_key: str | None) -> str | None:
        return idempotency_key

    def submit_options(self, agent: str, asked: Mapping[str, Any]) -> dict[str, Any]:
        return dict(asked)

    def count_file(self, store: Store, size: int) -> None:
        pass

    def check_agent(self, agent: str) -> None:
        pass

    async def check_run(self, store: Store, run_id: str) -> None:
        pass

    async def check_approval(self, store: Store, approval_id: str) -> None:
        pass

    def runs_in(self, page: Page[RunSummary]) -> list[RunSummary]:
        return list(page.items)

    async def approvals_in(self, store: Store, listed: list[Approval]) -> list[Approval]:
        return listed


@dataclass(frozen=True, kw_only=True)
class EndUser(Caller):
    """A JWT with no role. What is not theirs gets the same answer as what never was."""

    settings: Jwt

    @property
    def view(self) -> View:
        return EndUserView(self.settings)

    def view_of(self, catalogue: Catalogue, agent: str) -> View:
        return EndUserView(self.settings, _streamers(catalogue, agent))

    @contextmanager
    def submitting(self) -> Iterator[None]:
        try:
            with super().submitting():
                yield
        except StepwellError as error:
            if error.code != "NOT_FOUND" or not error.message.startswith("budget "):
                raise
            # The settings chose the budget, so this is for whoever runs the server.
            raise StepwellError("INVALID_CONFIG", f"server.jwt.budgets: {error.message}") from None

    def did(self, deed: str) -> None:
        """Users' ids stay out of the log."""
        log.info("An end user %s", deed)

    def whose(self, user_id: str | None) -> str | None:
        if user_id not in (None, self.user_id):
            raise Refused(403, "user_id: it is that of the token. Leave it out.")
        return self.user_id

    def narrowed(self, wanted: Wanted) -> Wanted | None:
        # It looks through tools' arguments, which could be guessed at word by word.
        self.check_choices(search=wanted.search)
        # Even an empty page has cursors, which tell whether anything matched.
        if wanted.agent:
            self.check_agent(wanted.agent)
        own = replace(wanted, kind="question", user_id=self.whose(wanted.user_id))
        return own if wanted.kind in (None, "question") else None

    def check_choices(self, **given: object) -> None:
        for name, value in given.items():
            if value is not None:
                raise _not_theirs_to_choose(name)

    def own_key(self, idempotency_key: str | None) -> str | None:
        """Or they could use up a key before the backend submits with it on their behalf."""
        if idempotency_key is None:
            return None
        return END_USER_PREFIX + hashlib.sha256(idempotency_key.encode()).hexdigest()

    def submit_options(self, agent: str, asked: Mapping[str, Any]) -> dict[str, Any]:
        self.check_agent(agent)
        for name, value in asked.items():
            # An empty list of permissions is a choice, and an empty list of budgets the default.
            is_given = value is not None and (name == "permissions" or value not in ([], {}))
            if (
                is_given
                and name not in _THEIR_OPTIONS
                and (name, value) not in (("user_id", self.user_id), ("tenant", self.tenant))
            ):
                raise _not_theirs_to_choose(name)
        settings, own = self.settings, {"{user}": self.user_id, "{tenant}": self.tenant}
        # In one pass, or a user could be named "{tenant}".
        fill_in = partial(re.compile("{user}|{tenant}").sub, lambda found: own[found[0]] or "")
        return {name: asked[name] for name in _THEIR_OPTIONS & asked.keys()} | {
            "user_id": self.user_id,
            "budgets": [*map(fill_in, settings.budgets)],
            "limits": settings.limits,
            "permissions": settings.permissions,
        }

    def count_file(self, store: Store, size: int) -> None:
        most = self.settings.file_bytes_per_hour
        if not use_allowance(store, self.name, size, most, self.tenant):
            problem = f"a user may send {most:,} bytes of files in an hour."
            raise Refused(429, f"{problem} Send less, or try again later.")

    def check_agent(self, agent: str) -> None:
        if agent not in self.settings.agents:
            raise _hidden()

    async def check_run(self, store: Store, run_id: str) -> None:
        if not await asyncio.to_thread(self._has_run, store, run_id):
            raise _hidden()

    async def check_approval(self, store: Store, approval_id: str) -> None:
        approval, _ = await asyncio.to_thread(get_approval, store, approval_id)
        if not await self.approvals_in(store, [approval]):
            raise _hidden()

    def runs_in(self, page: Page[RunSummary]) -> list[RunSummary]:
        return [run for run in page.items if self._owns(run, run.parent_run_id or run.forked_from)]

    async def approvals_in(self, store: Store, listed: list[Approval]) -> list[Approval]:
        """Only questions are theirs, at any depth of their runs."""
        asked = [one for one in listed if (one.kind, one.user_id) == ("question", self.user_id)]
        return await asyncio.to_thread(
            lambda: [one for one in asked if self._has_run(store, one.root_run_id)]
        )

    def _has_run(self, store: Store, run_id: str) -> bool:
        try:
            spec = read_run(store, run_id).spec
        except StepwellError as error:
            if error.code == "NOT_FOUND":
                return False
            raise
        return self._owns(spec, spec.ancestors or spec.in_a_fork)

    def _owns(self, run: RunSpec | RunSummary, is_derived: object) -> bool:
        """A delegate's run holds a call's arguments, and a fork is an operator's experiment."""
        is_theirs = (run.user_id, run.tenant) == (self.user_id, self.tenant)
        return is_theirs and run.agent in self.settings.agents and not is_derived


def roles_from(granted: Collection[Role]) -> tuple[Role, ...]:
    """An admin has them all."""
    return tuple(role for role in get_args(Role) if role in granted or "admin" in granted)


def _streamers(catalogue: Catalogue, agent: str) -> set[str]:
    """Of an agent and those that it hands over to, named as in messages: itself as ""."""
    names, found = [agent], set()
    for name in names:
        with suppress(StepwellError):
            info = catalogue.require(name)
            names += [one for one in info.handoffs if one not in names]
            if info.streams_unguarded:
                found.add("" if name == agent else name)
    return found


def _not_theirs_to_choose(name: str) -> Refused:
    return Refused(403, f"{name}: an end user can't choose it. Leave it out.")


def _hidden() -> StepwellError:
    return StepwellError("NOT_FOUND", "it is not this end user's.")


def of_tenant(tenant: str | None) -> str:
    """Return what follows a name in the log, if the thing is a tenant's."""
    return f" of tenant {tenant!r}" if tenant else ""
