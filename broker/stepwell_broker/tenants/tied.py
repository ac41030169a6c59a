"""Requests that may reach only one tenant's things."""

from contextvars import ContextVar

from stepwell_shared.errors import StepwellError

# Set while the HTTP API serves a token that is tied to a tenant. Every name is then looked up under
# that tenant, so a route that forgets to say whose thing it wants can't get another's.
tied_tenant: ContextVar[str | None] = ContextVar("stepwell_tied_tenant", default=None)


def tenant_meant(named: str | None) -> str | None:
    """Return the tenant that a request is about, if it names this one or none."""
    if (tied := tied_tenant.get()) is None:
        return named
    if named not in (None, tied):
        raise StepwellError("PERMISSION_DENIED", "tenant: it is that of the token. Leave it out.")
    return tied
