"""The HTTP API's tokens and limits: `[server]`."""

import re
from typing import Annotated, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from stepwell_shared.settings.jwt import Jwt
from stepwell_shared.settings.tables import Count, Groups, Role, Table, TenantName, VariableName

# As a browser writes it: in lower case, and with no default port.
_ORIGIN = re.compile(
    r"(?!http://.*:80$|https://.*:443$)[a-z]+://([a-z0-9._-]+|\[[0-9a-f:]+\])(:\d+)?"
)


class Token(Table):
    """A bearer token of the HTTP API: `[server.tokens.NAME]`. The file never holds its secret."""

    roles: frozenset[Role]
    """What its holder may do."""
    groups: Groups = ()
    """The groups that its holder is in, for tools whose `Approvers` name one."""
    tenant: TenantName | None = None
    """The one tenant whose things exist for its holder. None is all, and those of none."""
    secret_env: VariableName | None = None
    """The server's variable that holds the secret. Give this or `sha256`."""
    sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")
    """The secret's SHA-256 digest, in hexadecimal. Give this or `secret_env`."""

    @model_validator(mode="after")
    def _has_one_secret(self) -> Self:
        if (self.secret_env is None) == (self.sha256 is None):
            raise ValueError("give exactly one of secret_env and sha256")
        return self


class Server(Table):
    """The HTTP API: `[server]`."""

    token: SecretStr | None = None
    """The secret of a token named admin, for STEPWELL_SERVER__TOKEN to set."""
    tokens: dict[Annotated[str, Field(min_length=1, max_length=128)], Token] = Field(
        default_factory=dict
    )
    """Tokens by name. The name is recorded as the actor of its holder's decisions."""
    max_body_bytes: Count = 2 * 1024 * 1024
    """The largest request body that is accepted."""
    jwt: Jwt | None = None
    """How the application's own tokens are checked, and what end users reach. None takes none."""
    cors_origins: tuple[str, ...] = ()
    """The origins whose pages may call the API, such as "https://shop.example"."""
    metrics_tenants: tuple[TenantName, ...] = Field(default=(), max_length=1000)
    """The tenants that get gauges of their own in /metrics, with the label `tenant`."""

    @field_validator("cors_origins")
    @classmethod
    def _are_origins(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        for origin in origins:
            if not _ORIGIN.fullmatch(origin):
                raise ValueError(
                    f'{origin!r} is no origin. Write each like "https://shop.example", in lower '
                    "case, with no path, wildcard or default port"
                )
        return origins

    @property
    def secret_variables(self) -> list[str]:
        """The names of the variables that hold the server's secrets."""
        return [
            one.secret_env for one in (*self.tokens.values(), self.jwt) if one and one.secret_env
        ]
