"""What a step does when it may not have, or can't yet have, the money for its call."""

from stepwell_broker.admission.money.accounts import shortfall
from stepwell_broker.admission.refusals import MustWait, OverBudget
from stepwell_broker.commit.script import Overtaken, Refusal
from stepwell_broker.tenants.entries import budgets_of
from stepwell_shared.machine.facts import Deferred
from stepwell_shared.machine.state import A_BUDGET
from stepwell_shared.money import format_usd
from stepwell_shared.records.waitlists import Account, SpentBudget
from stepwell_workers.steps.work import Halted, Work, overtaken


def require_a_cap(work: Work, what: str, ceiling: int) -> None:
    if not ceiling:
        return
    spec = work.spec
    caps = (work.bounds.max_cost_micros, *(one.max_cost_micros for one in spec.ancestors))
    is_capped = spec.budgets or any(cap is not None for cap in caps)
    if not (is_capped or budgets_of(work.store, spec.tenant)):
        cure = work.store.settings.reword(
            "Set Limits.max_cost_micros on the agent, in [limits] or at submit, or name a budget."
        )
        raise Halted(
            "BUDGET_EXCEEDED", f"{what} costs money, and nothing caps this run's spending. {cure}"
        )


def check_affordable(work: Work, what: str, ceiling: int, unsettled: int) -> None:
    """Halt unless `ceiling` fits beside the cost that this step is about to settle."""
    require_a_cap(work, what, ceiling)
    if ceiling and (refusal := shortfall(work.store, work.lease.run, ceiling + unsettled)):
        raise _exceeded(work, what, ceiling, refusal, unsettled)


def wait_or_halt(work: Work, what: str, ceiling: int, refusal: Refusal) -> None:
    if isinstance(refusal, OverBudget):
        raise _exceeded(work, what, ceiling, refusal)
    if isinstance(refusal, Overtaken):
        raise overtaken()
    assert isinstance(refusal, MustWait)
    waitlist, need = refusal.waitlist, format_usd(ceiling)
    if isinstance(waitlist, SpentBudget):
        awaited = f"budget {waitlist.name!r}, which is spent, to have {need} again"
    else:
        assert isinstance(waitlist, Account)
        awaited = f"other calls to free {need} of what {_name(work, waitlist)} may spend"
    work.finish(Deferred(work.name, waitlist=waitlist, need=ceiling, waits_for=awaited))


def _name(work: Work, account: Account) -> str:
    if account.kind == "budget":
        return f"budget {account.name!r}"
    return "this run" if account.name == work.spec.id else f"its ancestor {account.name}"


def _exceeded(
    work: Work, what: str, ceiling: int, refusal: OverBudget, unsettled: int = 0
) -> Halted:
    left = format_usd(max(0, refusal.limit - refusal.spent - unsettled))
    is_budget = refusal.account.kind == "budget"
    cure = "Raise it with `stepwell budgets set`." if is_budget else "Raise Limits.max_cost_micros."
    return Halted(
        "BUDGET_EXCEEDED",
        f"{what} may cost up to {format_usd(ceiling)}, and {_name(work, refusal.account)} has "
        f"{left} left of {format_usd(refusal.limit)}. {cure}",
        A_BUDGET if is_budget else refusal.account.name,
    )
