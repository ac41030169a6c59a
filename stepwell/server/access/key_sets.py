"""An issuer's public keys, kept so that neither strangers nor an outage make requests wait."""

import asyncio
import logging
import math
import time

import jwt

from stepwell.server.errors import Refused

log = logging.getLogger("stepwell.server")

# In seconds. Past LONGEST_USE without an answer, a key may have been withdrawn unnoticed.
REFRESH_AFTER = 300
LONGEST_USE = 3600
LEAST_PAUSE = 5
TIMEOUT = 5


class KeySet:
    def __init__(self, url: str) -> None:
        self._client = jwt.PyJWKClient(url, cache_jwk_set=False, timeout=TIMEOUT)
        self._keys: list[jwt.PyJWK] = []
        self._fetched_at = self._tried_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def find(self, key_id: object) -> jwt.PyJWK | None:
        """An unknown id may be that of a new key, so it has the keys fetched again."""
        key, now = self._known(key_id), time.monotonic()
        is_wanted = key is None or now - self._fetched_at > REFRESH_AFTER
        if is_wanted and not self._fetching and now - self._tried_at > LEAST_PAUSE:
            self._fetching = asyncio.create_task(self._fetch())
        if key is None and self._fetching:
            await asyncio.wait([self._fetching], timeout=TIMEOUT)
            key = self._known(key_id)
        if time.monotonic() - self._fetched_at > LONGEST_USE:
            raise Refused(503, "the keys that tokens are checked with are out of reach. Try again.")
        return key

    def _known(self, key_id: object) -> jwt.PyJWK | None:
        fitting = [key for key in self._keys if key_id in (None, key.key_id)]
        is_fresh = time.monotonic() - self._fetched_at <= LONGEST_USE
        return fitting[0] if is_fresh and len(fitting) == 1 else None

    async def _fetch(self) -> None:
        try:
            published = await asyncio.to_thread(self._client.get_jwk_set)
            # Whoever can read a published secret can sign with it.
            usable = (key for key in published.keys if key.key_type != "oct")
            self._keys = [key for key in usable if key.public_key_use in (None, "sig")]
            self._fetched_at = time.monotonic()
        except (jwt.PyJWTError, OSError, ValueError, TypeError, AttributeError) as error:
            log.warning("server.jwt.jwks_url gave no keys: %.300s", error)
        finally:
            self._tried_at, self._fetching = time.monotonic(), None
