"""Batches and schedules, whose names are their tenant's own."""

from collections.abc import Sequence

from stepwell_shared.errors import StepwellError, suggest


def listed_as(name: str, tenant: str | None) -> str:
    """Return a member of an index by name, where a tenant's stand together."""
    return name if tenant is None else f"{tenant}\0{name}"


def name_and_tenant(listed: str) -> tuple[str, str | None]:
    """Undo `listed_as`."""
    tenant, _, name = listed.rpartition("\0")
    return name, tenant or None


def in_words(name: str, tenant: str | None) -> str:
    return f"{name!r} of tenant {tenant!r}" if tenant else repr(name)


def no_such(
    kind: str,
    name: str,
    tenant: str | None,
    known: Sequence[tuple[str, str | None]],
    hint: str = "",
) -> StepwellError:
    """`known` are names with their tenants. `hint` is given if those suggest nothing."""
    cure = suggest(name, [one for one, owner in known if owner == tenant]) or hint
    if owner := next((owner for one, owner in known if one == name), None):
        cure = f" Tenant {owner!r} has one: name the tenant."
    return StepwellError("NOT_FOUND", f"there is no {kind} {in_words(name, tenant)}.{cure}")
