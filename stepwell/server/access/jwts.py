"""From one of the application's own tokens to a caller."""

import os
from collections.abc import Container, Mapping
from typing import Any

import jwt

from stepwell.server.access.callers import Caller, EndUser, roles_from
from stepwell.server.access.key_sets import KeySet
from stepwell.server.errors import Refused
from stepwell_broker.audit.acts import END_USER_PREFIX
from stepwell_shared.errors import invalid_config
from stepwell_shared.settings import Jwt

LONGEST_ID = 256
# Seconds by which the issuer's clock may differ.
LEEWAY = 5
# With the bytes of secret that each needs.
_HMACS = {"HS256": 32, "HS384": 48, "HS512": 64}
_FAULTS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "it has expired. Get a new one",
    jwt.ImmatureSignatureError: "it is not valid yet",
    jwt.InvalidAudienceError: "its `aud` is not this server's audience",
    jwt.InvalidIssuerError: "its `iss` is not this server's issuer",
}


class Verifier:
    def __init__(self, settings: Jwt) -> None:
        self._settings = settings
        self._key_set = KeySet(settings.jwks_url) if settings.jwks_url else None
        self._secret = _read_secret(settings.secret_env) if settings.secret_env else b""

    async def identify(self, token: str, taken_names: Container[str]) -> Caller:
        claims, settings = await self._verified(token), self._settings
        user_id = _id_in(claims, settings.user_claim, "a user's id")
        claim = settings.tenant_claim
        tenant = _id_in(claims, claim, "a tenant's name") if claim else None
        given = [one for one in settings.staff if _has(_claim(claims, one.claim), one.value)]
        granted = {role for one in given for role in one.roles}
        if not granted:
            return EndUser(
                END_USER_PREFIX + user_id, (), user_id=user_id, tenant=tenant, settings=settings
            )
        # Staff act under their own id, by which `allow_submitter` knows their runs.
        if user_id in taken_names or user_id.startswith(END_USER_PREFIX):
            raise _refused("its user has the name of another actor")
        groups = tuple(dict.fromkeys(group for one in given for group in one.groups))
        return Caller(user_id, roles_from(granted), groups, user_id, tenant)

    async def _verified(self, token: str) -> dict[str, Any]:
        try:
            key, algorithms = await self._key_for(token)
            return jwt.decode(
                token,
                key,
                algorithms,
                audience=self._settings.audience,
                issuer=self._settings.issuer,
                leeway=LEEWAY,
                options={"require": ["exp"], "verify_iat": False, "verify_sub": False},
            )
        except jwt.MissingRequiredClaimError as error:
            raise _refused(f"it has no `{error.claim}`") from None
        # The others are what the library lets through of a header or a claim of the wrong type.
        except (jwt.PyJWTError, TypeError, ValueError, OverflowError, RecursionError) as error:
            fault = _FAULTS.get(type(error), "it is malformed, or not signed with a known key")
            raise _refused(fault) from None

    async def _key_for(self, token: str) -> tuple[jwt.PyJWK | bytes, list[str]]:
        """The key decides the algorithm. The token's own word on it is not trusted."""
        if self._key_set is None:
            size = len(self._secret)
            return self._secret, [name for name, least in _HMACS.items() if size >= least]
        if key := await self._key_set.find(jwt.get_unverified_header(token).get("kid")):
            return key, [key.algorithm_name]
        raise jwt.InvalidKeyError


def _read_secret(variable: str) -> bytes:
    secret = os.fsencode(os.environ.get(variable, "").strip())
    if len(secret) < _HMACS["HS256"]:
        raise invalid_config(
            "server.jwt",
            f"{variable} must hold a secret of {_HMACS['HS256']} or more characters. "
            "Make one with `openssl rand -hex 32`.",
        )
    try:
        jwt.get_algorithm_by_name("HS256").prepare_key(secret)
    except jwt.InvalidKeyError:
        problem = f"{variable} holds a key, not a shared secret. For a public key, use jwks_url."
        raise invalid_config("server.jwt", problem) from None
    return secret


def _claim(claims: Mapping[str, Any], name: str) -> Any:
    """A name may have dots of its own, as one that is an address does."""
    if name in claims:
        return claims[name]
    found: Any = claims
    for part in name.split("."):
        found = found.get(part) if isinstance(found, dict) else None
    return found


def _id_in(claims: Mapping[str, Any], name: str, what: str) -> str:
    found = _claim(claims, name)
    found = str(found) if type(found) is int else found
    if not (isinstance(found, str) and found.isprintable() and 0 < len(found) <= LONGEST_ID):
        raise _refused(f"its `{name}` is not {what}, of 1 to {LONGEST_ID} characters")
    return found


def _has(claim: object, value: str) -> bool:
    return value in claim if isinstance(claim, list) else claim == value


def _refused(fault: str) -> Refused:
    return Refused(401, f"the token is refused: {fault}.")
