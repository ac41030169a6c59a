"""What erasing a user and erasing a tenant have in common."""

from stepwell_broker.dispatcher.retention.finish_erasures import erase
from stepwell_broker.erasure.jobs import Whose
from stepwell_broker.erasure.reports import Erasure
from stepwell_broker.redis.store import Store
from stepwell_broker.submit.arguments import check_indexed_name, check_label, checked_tenant
from stepwell_shared.errors import invalid_input

PATIENCE = 300.0


def erase_user(
    store: Store, user_id: str, tenant: str | None, actor: str, timeout: float
) -> Erasure:
    check_label("user_id", user_id)
    return _erase(store, Whose(checked_tenant(tenant), user_id), actor, timeout)


def erase_tenant(store: Store, name: str, actor: str, timeout: float) -> Erasure:
    check_indexed_name("tenant", name)
    return _erase(store, Whose(checked_tenant(name), None), actor, timeout)


def _erase(store: Store, whose: Whose, actor: str, timeout: float) -> Erasure:
    check_label("actor", actor)
    if type(timeout) not in (int, float) or not timeout >= 0:
        raise invalid_input("timeout", "give a number of seconds.")
    return erase(store, whose, actor, timeout)
