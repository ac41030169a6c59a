"""What a step does when it may not have, or can't yet have, the money for its call."""

from stepwell_broker.budgets import shortfall
from stepwell_broker.commits import Refusal
from stepwell_shared.machine.facts import Deferred
from stepwell_shared.money import format_usd
from stepwell_workers.steps.work import Halted, Work


def require_a_cap(work: Work, what: str, ceiling: int) -> None:
    order = work.order
    caps = (work.bounds.max_cost_micros, *(one.max_cost_micros for one in order.ancestors))
    if ceiling and not order.budgets and all(cap is None for cap in caps):
        raise Halted(
            "BUDGET_EXCEEDED",
            f"{what} costs money, and nothing caps this run's spending. Set "
            "Limits.max_cost_micros on the agent, in [limits] or at submit, or name a budget.",
        )


def check_affordable(work: Work, what: str, ceiling: int, unsettled: int) -> None:
    """Halt unless `ceiling` fits beside the cost that this step is about to settle."""
    require_a_cap(work, what, ceiling)
    if ceiling and (refusal := shortfall(work.store, work.lease.run, ceiling + unsettled)):
        raise _exceeded(work, what, ceiling, refusal, unsettled)


def wait_or_halt(work: Work, what: str, ceiling: int, refusal: Refusal) -> None:
    if refusal.reason == "exceeded":
        raise _exceeded(work, what, ceiling, refusal)
    account, _ = _account(work, refusal)
    awaited = f"other calls to free {format_usd(ceiling)} of what {account} may spend"
    work.finish(Deferred(work.name, waitlist=refusal.key, need=ceiling, waits_for=awaited))


def _account(work: Work, refusal: Refusal) -> tuple[str, str]:
    """Return the name of the account that refused, and how to give it more."""
    kind, name = work.store.keys.account_name(refusal.key)
    if kind == "budget":
        return f"budget {name!r}", "Raise it with `stepwell budgets set`."
    account = "this run" if name == work.order.id else f"its ancestor {name}"
    return account, "Raise Limits.max_cost_micros."


def _exceeded(work: Work, what: str, ceiling: int, refusal: Refusal, unsettled: int = 0) -> Halted:
    account, cure = _account(work, refusal)
    left = format_usd(max(0, refusal.limit - refusal.spent - unsettled))
    return Halted(
        "BUDGET_EXCEEDED",
        f"{what} may cost up to {format_usd(ceiling)}, and {account} has {left} left of "
        f"{format_usd(refusal.limit)}. {cure}",
    )
