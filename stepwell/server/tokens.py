"""Who is calling, and what they may do."""

import hashlib
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, get_args

from fastapi import Depends, Request, Security
from fastapi.security import HTTPBearer, SecurityScopes

from stepwell.server.errors import Refused
from stepwell_broker.submit.requests import submitter
from stepwell_shared.errors import invalid_config
from stepwell_shared.settings import Role, Server

log = logging.getLogger("stepwell.server")

ROLES: tuple[Role, ...] = get_args(Role)
SHORTEST_SECRET = 16


@dataclass(frozen=True)
class Caller:
    name: str
    roles: tuple[Role, ...]
    groups: tuple[str, ...] = ()

    @contextmanager
    def submitting(self) -> Iterator[None]:
        before = submitter.set(self.name)
        try:
            yield
        finally:
            submitter.reset(before)

    def did(self, deed: str) -> None:
        log.info("Token %r %s", self.name, deed)


ADMIN = Caller("admin", ROLES)


class Keyring:
    """Only digests are compared, so the time that a look-up takes tells nothing of a secret."""

    def __init__(self, settings: Server) -> None:
        self._callers: dict[str, Caller] = {}
        if settings.token:
            self.add_secret(ADMIN, settings.token.get_secret_value(), "STEPWELL_SERVER__TOKEN")
        for name, token in settings.tokens.items():
            roles = tuple(role for role in ROLES if {role, "admin"} & token.roles)
            caller, place = Caller(name, roles, token.groups), f"server.tokens.{name}"
            if token.sha256:
                self._add(caller, token.sha256.lower(), place)
            elif secret := os.environ.get(token.secret_env or ""):
                self.add_secret(caller, secret, f"{place}: {token.secret_env}")
            else:
                raise invalid_config(place, f"{token.secret_env} is not set. Put a secret in it.")

    @property
    def is_empty(self) -> bool:
        return not self._callers

    def add_secret(self, caller: Caller, secret: str, place: str) -> None:
        # A secret that is read from a file often comes with the file's last newline.
        secret = secret.strip()
        if len(secret) < SHORTEST_SECRET or not re.fullmatch("[!-~]+", secret):
            raise invalid_config(
                place,
                f"a secret is {SHORTEST_SECRET} or more ASCII characters, with no spaces. "
                "Make one with `openssl rand -hex 24`.",
            )
        self._add(caller, _digest(secret), place)

    def identify(self, authorization: str) -> Caller:
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer" or not secret.strip():
            raise Refused(401, "send a token, as the header `Authorization: Bearer TOKEN`.")
        if caller := self._callers.get(_digest(secret.strip())):
            return caller
        raise Refused(401, "this server knows no such token.")

    def _add(self, caller: Caller, digest: str, place: str) -> None:
        # Either clash would put one person's decisions under another's name.
        if twin := self._callers.get(digest):
            raise invalid_config(place, f"token {twin.name!r} has the same secret. Make another.")
        if any(other.name == caller.name for other in self._callers.values()):
            raise invalid_config(place, "STEPWELL_SERVER__TOKEN has this name. Choose another.")
        self._callers[digest] = caller


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


# It only describes the scheme in the OpenAPI document: the middleware has checked the token.
_bearer = HTTPBearer(scheme_name="token", auto_error=False)


async def _caller(
    request: Request, needed: SecurityScopes, _: Annotated[object, Depends(_bearer)]
) -> Caller:
    caller: Caller = request.state.caller
    for role in needed.scopes:
        if role not in caller.roles:
            raise Refused(
                403, f"token {caller.name!r} lacks the role {role!r}. Add it to its roles."
            )
    return caller


Anyone = Annotated[Caller, Security(_caller)]
Reader = Annotated[Caller, Security(_caller, scopes=["read"])]
Submitter = Annotated[Caller, Security(_caller, scopes=["submit"])]
Approver = Annotated[Caller, Security(_caller, scopes=["approve"])]
Notifier = Annotated[Caller, Security(_caller, scopes=["notify"])]
Admin = Annotated[Caller, Security(_caller, scopes=["admin"])]
