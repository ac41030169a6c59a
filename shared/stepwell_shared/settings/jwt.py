"""The application's own tokens: `[server.jwt]`."""

from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, field_validator, model_validator

from stepwell_shared.definitions.limits import Limits
from stepwell_shared.records.labels import MAX_BUDGETS, MAX_GRANTS
from stepwell_shared.settings.tables import Groups, Name, Role, Table, VariableName, limits_from


class Staff(Table):
    """What one value of a claim gives its holder: `[[server.jwt.staff]]`."""

    claim: Name
    """The claim's name, or a path with dots such as "realm_access.roles"."""
    value: Name
    """The text that the claim must be, or have as an item if it is a list."""
    roles: frozenset[Role] = frozenset()
    """What its holder may do. With any role, the holder is no end user."""
    groups: Groups = ()
    """The groups that its holder is in, for tools whose `Approvers` name one."""


class Jwt(Table):
    """The application's own tokens: `[server.jwt]`. One that gets no role is an end user's."""

    secret_env: VariableName | None = None
    """The server's variable that holds the shared secret. Give this or `jwks_url`."""
    jwks_url: str | None = None
    """Where the issuer publishes its public keys. Give this or `secret_env`."""
    audience: Name
    """What a token's `aud` must be or include."""
    issuer: Name | None = None
    """What a token's `iss` must be. None takes any."""
    user_claim: Name = "sub"
    """The claim that holds the user's id."""
    tenant_claim: Name | None = None
    """The claim that ties a token to a tenant. One that lacks it is refused. None ties none."""
    staff: tuple[Staff, ...] = ()
    """The values of claims that give roles and groups. No other does."""
    agents: tuple[Name, ...] = ()
    """The agents that end users reach."""
    visible_tools: tuple[Name, ...] = ()
    """The tools whose arguments and results end users see. Of others they see the name."""
    show_interim_text: bool = False
    """Whether end users see what any model writes beside its calls, which no output guard checks.

    Without it they see that of the agents that stream their text and have no guards on it.
    """
    file_bytes_per_hour: int = Field(100 * 1024 * 1024, ge=0)
    """How many bytes of files each end user may send in an hour. 0 takes none."""
    budgets: tuple[Name, ...] = Field((), max_length=MAX_BUDGETS)
    """The budgets that end users' runs spend from. "{user}" and "{tenant}" are filled in."""
    limits: Annotated[Limits, BeforeValidator(limits_from)] = Limits()
    """Limits for end users' runs. They can only lower the agent's and the project's."""
    permissions: tuple[Name, ...] | None = Field(None, max_length=MAX_GRANTS)
    """Narrows end users' runs to these. None narrows nothing."""

    @field_validator("jwks_url")
    @classmethod
    def _cannot_be_forged(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            is_local = parts.hostname in ("localhost", "127.0.0.1", "::1")
            schemes = ("https", "http") if is_local else ("https",)
            if parts.scheme not in schemes or not parts.hostname or "@" in parts.netloc:
                raise ValueError("give an https:// address with no password, or one on loopback")
        return url

    @model_validator(mode="after")
    def _has_one_kind_of_key(self) -> Self:
        if (self.secret_env is None) == (self.jwks_url is None):
            raise ValueError("give exactly one of secret_env and jwks_url")
        return self

    @model_validator(mode="after")
    def _has_the_tenant_that_it_names(self) -> Self:
        if self.tenant_claim is None and any("{tenant}" in name for name in self.budgets):
            raise ValueError('a budget has "{tenant}" in its name, so give tenant_claim')
        return self
