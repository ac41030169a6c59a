"""From a token to its caller."""

import hashlib
import os
import re

from stepwell.server.access.callers import Caller, roles_from
from stepwell.server.access.jwts import Verifier
from stepwell.server.errors import Refused
from stepwell_broker.audit.acts import END_USER_PREFIX
from stepwell_shared.errors import invalid_config
from stepwell_shared.machine.waits.pending import ENGINE
from stepwell_shared.settings import Server

SHORTEST_SECRET = 16


ADMIN = Caller("admin", roles_from(["admin"]))


class Keyring:
    """Only digests are compared, so the time that a look-up takes tells nothing of a secret."""

    def __init__(self, settings: Server) -> None:
        self._callers: dict[str, Caller] = {}
        self._jwts = Verifier(settings.jwt) if settings.jwt else None
        self._taken_names = {ADMIN.name, ENGINE, *settings.tokens}
        if settings.token:
            self.add_secret(ADMIN, settings.token.get_secret_value(), "STEPWELL_SERVER__TOKEN")
        for name, token in settings.tokens.items():
            caller = Caller(name, roles_from(token.roles), token.groups, tenant=token.tenant)
            place = f"server.tokens.{name}"
            if self._jwts and name.startswith(END_USER_PREFIX):
                raise invalid_config(place, "such names are end users'. Choose another.")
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

    async def identify(self, authorization: str) -> Caller:
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer" or not secret.strip():
            raise Refused(401, "send a token, as the header `Authorization: Bearer TOKEN`.")
        if caller := self._callers.get(_digest(secret.strip())):
            return caller
        if self._jwts and secret.count(".") == 2:
            return await self._jwts.identify(secret.strip(), self._taken_names)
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
