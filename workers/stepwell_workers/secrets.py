"""The keys and passwords that this process knows, kept out of whatever it logs or stores."""

import os
from urllib.parse import unquote, urlsplit

from stepwell_shared.settings import Settings

# Anything shorter is a placeholder, and would be found in ordinary words.
_SHORTEST = 8

_known: set[str] = set()


def learn_secrets(settings: Settings) -> None:
    variables = [provider.api_key_env for provider in settings.providers.values()]
    found = [os.environ.get(variable, "").strip() for variable in variables if variable]
    if settings.redis_url:
        password = urlsplit(settings.redis_url.get_secret_value()).password or ""
        found += [password, unquote(password)]
    _known.update(secret for secret in found if len(secret) >= _SHORTEST)


def scrub(text: str) -> str:
    for secret in _known:
        text = text.replace(secret, "[secret]")
    return text
