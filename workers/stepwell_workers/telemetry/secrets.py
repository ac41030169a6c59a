"""The keys and passwords that this process knows, kept out of whatever it logs or stores."""

import os
import re
from urllib.parse import unquote, urlsplit

from stepwell_shared.settings import Settings

# A placeholder such as "none" or "password" would be found in ordinary text, and spoil it.
_PLACEHOLDER = re.compile(r".{0,7}|[a-z-]{0,15}")
_SECRET_HEADER = re.compile(r"auth|key|token|secret", re.IGNORECASE)

_known: list[str] = []


def learn_secrets(settings: Settings) -> None:
    variables = [provider.api_key_env for provider in settings.providers.values()]
    found = [os.environ.get(variable, "").strip() for variable in variables if variable]
    for provider in settings.providers.values():
        # The last word, since a scheme such as "Bearer" may come first.
        headers = provider.headers.items()
        found += [value.split()[-1] for name, value in headers if _SECRET_HEADER.search(name)]
    if settings.redis_url:
        password = urlsplit(settings.redis_url.get_secret_value()).password or ""
        found += [password, unquote(password)]
    secrets = {secret for secret in found if not _PLACEHOLDER.fullmatch(secret)}
    # Longest first, or one that begins another would leave the other's tail.
    _known[:] = sorted({*_known, *secrets}, key=len, reverse=True)


def scrub(text: str) -> str:
    for secret in _known:
        text = text.replace(secret, "[secret]")
    return text
