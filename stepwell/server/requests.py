"""What requests may hold."""

from datetime import date
from typing import Annotated, Any

from fastapi import Header, Path, Query
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, field_validator
from starlette.convertors import PathConvertor, register_url_convertor

from stepwell.client.blocking import DEFAULT_TTL
from stepwell.client.listings import MAX_PAGE_SIZE
from stepwell.client.resources.approvals import MAX_REASON, Resolution
from stepwell_broker.admission.money.accounts import Period
from stepwell_broker.admission.money.budgets import WhenSpent
from stepwell_broker.schedules.records import Overlap
from stepwell_broker.submit.busy_sessions import IfBusy
from stepwell_broker.submit.restarts import RestartOptions
from stepwell_broker.tenants.entries import MAX_RUNS, MAX_WEIGHT, MIN_WEIGHT
from stepwell_shared.checks import MAX_SECONDS
from stepwell_shared.definitions import limits as definitions
from stepwell_shared.errors import invalid_input
from stepwell_shared.ids import FILE_ID
from stepwell_shared.money import MAX_MICROS
from stepwell_shared.records.labels import (
    MAX_BUDGETS,
    MAX_GRANTS,
    MAX_LABEL,
    MAX_TAG_NAME,
    MAX_TAG_VALUE,
    MAX_TAGS,
    Priority,
)
from stepwell_shared.values import MAX_VALUE_BYTES


class _AnyText(PathConvertor):
    # Starlette's `path` drops a final newline, and so would name somebody else's session.
    regex = "(?s:.+)"


register_url_convertor("any_text", _AnyText())

Label = Annotated[str, Field(min_length=1, max_length=MAX_LABEL)]
AgentName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._/-]{0,127}$")]
FileId = Annotated[str, Field(pattern=f"^{FILE_ID}$")]
LabelInPath = Annotated[str, Path(min_length=1, max_length=MAX_LABEL)]
# That of a schedule has a tenant and a name.
Cursor = Annotated[str | None, Query(max_length=2 * MAX_LABEL + 1, description="A page gives it.")]
Whose = Annotated[
    Label | None, Query(description="The tenant that it belongs to. A tied token's own by default.")
]
TenantFilter = Annotated[Label | None, Query(description="Only this tenant's.")]
_Time = AwareDatetime | date | None
Since = Annotated[_Time, Query(description="From then on. A date is its start, in UTC.")]
Until = Annotated[_Time, Query(description="Before then.")]
TagFilter = Annotated[
    list[Annotated[str, Field(pattern=r"^[^=]+=[\s\S]+$")]] | None,
    Query(max_length=MAX_TAGS, description="NAME=VALUE, which a run must have. Repeatable."),
]
IdempotencyKey = Annotated[
    str | None, Header(alias="Idempotency-Key", min_length=1, max_length=MAX_LABEL)
]
PageSize = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)]

_TagName = Annotated[str, Field(min_length=1, max_length=MAX_TAG_NAME)]
_TagValue = Annotated[str, Field(min_length=1, max_length=MAX_TAG_VALUE)]
_Runs = Annotated[int, Field(ge=1, le=MAX_RUNS)]
_Micros = Annotated[int, Field(ge=0, le=MAX_MICROS)]
_Count = Annotated[int, Field(ge=0, lt=2**53)]
_Positive = Annotated[int, Field(ge=1, lt=2**53)]
_Bytes = Annotated[int, Field(ge=1, le=MAX_VALUE_BYTES)]
_Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS)]


class Body(BaseModel):
    # A mistyped field that was ignored could be the one that holds a budget.
    model_config = ConfigDict(extra="forbid", strict=True)


class Limits(Body):
    """They can only lower the agent's and the project's."""

    max_iterations: _Positive | None = None
    max_tool_calls: _Count | None = None
    max_cost_micros: _Micros | None = None
    max_duration: _Seconds | None = None
    max_output_tokens: _Positive | None = None
    max_input_bytes: _Bytes | None = None
    max_output_bytes: _Bytes | None = None
    max_context_bytes: _Positive | None = None
    max_depth: _Count | None = None
    max_descendants: _Count | None = None
    approval_timeout: _Seconds | None = None
    max_wait: _Seconds | None = None


def _as_defined(limits: Limits | None) -> definitions.Limits | None:
    return definitions.Limits(**limits.model_dump()) if limits else None


class RunOptions(Body):
    """What all submits and schedules share."""

    agent: AgentName
    user_id: Label | None = None
    budgets: list[Label] = Field([], max_length=MAX_BUDGETS)
    limits: Limits | None = None
    permissions: list[Label] | None = Field(None, max_length=MAX_GRANTS)
    tenant: Label | None = Field(None, description="A tied token's own by default.")
    tags: dict[_TagName, _TagValue] | None = Field(None, max_length=MAX_TAGS)
    priority: Priority | None = Field(None, description="Null is `normal`.")

    def options(self) -> dict[str, Any]:
        shared = self.model_dump(include={"session_id", "user_id", "budgets", "permissions"})
        labels = self.model_dump(include={"tenant", "tags", "priority"}, exclude_none=True)
        return {**shared, **labels, "limits": _as_defined(self.limits)}


class RunRequest(RunOptions):
    input: Any
    session_id: Label | None = None


class SubmitOptions(RunOptions):
    headers: dict[str, str] | None = Field(None, description="For tools. They are never shown.")
    start_at: AwareDatetime | None = Field(None, strict=False, description="It starts no sooner.")

    @field_validator("start_at", mode="before")
    @classmethod
    def _is_text(cls, given: object) -> object:
        # A number could be seconds from now as well as from 1970.
        if given is None or (isinstance(given, str) and "T" in given.upper()):
            return given
        raise ValueError("give a date and time with a zone, such as 2027-01-31T09:00:00Z")


class Submission(RunRequest, SubmitOptions):
    if_busy: IfBusy = Field("queue", description="What to do if its session has a live turn.")
    batch: Label | None = None
    files: list[FileId] = Field([], max_length=1000, description="Uploads, to go with the input.")


class BatchSubmission(SubmitOptions):
    inputs: list[Any] = Field(min_length=1)
    idempotency_keys: list[Label] | None = Field(None, description="One for each input.")


class Restart(Body):
    """`limits` and `budgets` replace those of the submit. Null keeps them."""

    limits: Limits | None = None
    budgets: list[Label] | None = Field(default=None, max_length=MAX_BUDGETS)
    headers: dict[str, str] | None = Field(
        default=None, description="For tools. The submit's were erased when its run ended."
    )

    def options(self) -> RestartOptions:
        limits = _as_defined(self.limits)
        return {"limits": limits, "budgets": self.budgets, "headers": self.headers}


class Fork(Restart):
    at: Label = Field(description="The `id` of one of the run's steps.")


class SchedulePlan(RunRequest):
    """Give one of `cron` and `every`."""

    cron: str | None = Field(None, max_length=200, examples=["30 9 * * mon-fri"])
    every: _Seconds | None = None
    timezone: str = Field("UTC", max_length=200)
    overlap: Overlap = "skip"


class Steering(Body):
    text: str = Field(min_length=1, description="A user's message, for the next model call.")


class History(Body):
    messages: list[dict[str, Any]] = Field(
        min_length=1, description="Whole turns, each message with the fields that a read gives."
    )


class Notification(Body):
    topic: Label
    tenant: Label | None = Field(None, description="Whose topic. A tied token's own by default.")
    data: Any = Field(None, description="The result of the call that waits.")
    ttl: _Seconds = Field(DEFAULT_TTL, description="Seconds for which it is kept if nothing waits.")


class Verdict(Body):
    seen: Label | None = Field(
        default=None,
        description="The `fingerprint` that was read. If it has changed, 409.",
    )


class Consent(Verdict):
    input: dict[str, Any] | None = Field(
        default=None, description="It replaces the whole of the model's."
    )
    reason: str = Field(default="", max_length=MAX_REASON, description="It is for the record.")


class Answer(Verdict):
    answer: Any = Field(description="It must fit the question's `answer_schema`.")


class Rejection(Verdict):
    reason: str = Field(default="", max_length=MAX_REASON, description="The model is told it.")


class Settlement(Verdict):
    action: Resolution
    result: Any = Field(None, description="What the call returned, for the action `result`.")


class BudgetTerms(Body):
    limit_micros: _Micros
    period: Period = None
    when_spent: WhenSpent | None = Field(None, description="Null keeps it. At first it is `block`.")


class TenantTerms(Body):
    """They replace all of the entry. Null is no limit."""

    weight: float = Field(1, ge=MIN_WEIGHT, le=MAX_WEIGHT)
    max_running: _Runs | None = None
    max_queued: _Runs | None = None
    budgets: list[Label] = Field([], max_length=MAX_BUDGETS)


def tags_in(pairs: list[str] | None) -> dict[str, str]:
    tags = {name: value for name, _, value in (pair.partition("=") for pair in pairs or ())}
    if len(tags) < len(pairs or ()):
        raise invalid_input("tag", "a name is given twice. Keep one.")
    return tags


class UserToErase(Body):
    user_id: Label
    tenant: Label | None = Field(None, description="Null is the token's own, or else no tenant.")


class TenantToErase(Body):
    name: Label
