"""A claimed step, with the agent's code and the facts that are not committed yet."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from stepwell_broker.commit.script import Refusal
from stepwell_broker.files.reading import OwnedFiles
from stepwell_broker.leases.lease import Lease
from stepwell_shared.cancellation import Cancellation
from stepwell_shared.definitions.context import StepContext
from stepwell_shared.definitions.hooks import HookEvent
from stepwell_shared.errors import Code
from stepwell_shared.ids import file_ids_in
from stepwell_shared.machine.delegation import OVERTAKEN
from stepwell_shared.machine.facts import CallReturned, Fact
from stepwell_shared.machine.state import Rules
from stepwell_shared.records.files import FileInfo
from stepwell_workers.project.loading import LoadedAgent
from stepwell_workers.steps.scrubbing import scrubbed

_MOST_IDS = 1000


class Halted(Exception):
    """The run must end. What the step has noted so far is committed with that."""

    def __init__(self, code: Code, message: str, spent_by: str = "") -> None:
        self.code: Code = code
        self.message, self.spent_by = message, spent_by


def overtaken() -> Halted:
    return Halted(OVERTAKEN.code, OVERTAKEN.message)


class MissingCode(Exception):
    """This worker lacks the code for a step. `needs` is spelt as in `WorkerInfo.serves`."""

    def __init__(self, *needs: str) -> None:
        self.needs = needs


class Work:
    """`loaded` is the agent that has the run now, and `submitted` the one that it was given to."""

    def __init__(
        self, lease: Lease, loaded: LoadedAgent, rules: Rules, agents: Mapping[str, LoadedAgent]
    ) -> None:
        self.agents, self.submitted = agents, agents.get(lease.run.spec.agent, loaded)
        self.lease = lease
        self.hand_to(loaded, rules)
        self.name, self.spec = lease.name, lease.run.spec
        self.store = lease.store
        # The session is the submitted agent's, whoever answers in it.
        self.memory = self.submitted.agent.memory
        self._facts: list[Fact] = []
        # By its id, what an `available` predicate has said in this step, or why it failed.
        self.verdicts: dict[int, bool | str] = {}
        self.files = OwnedFiles(lease.store, self.spec.root_id)

    def hand_to(self, loaded: LoadedAgent, rules: Rules) -> None:
        self.loaded, self.agent, self.rules, self.bounds = loaded, loaded.agent, rules, rules.bounds

    @property
    def has_begun(self) -> bool:
        """Whether the step's call has started, so that the step can't simply be put off."""
        step = self.lease.run.steps.get(self.name)
        return step is None or step.started

    def note(self, *facts: Fact) -> None:
        """Have facts go with the next commit."""
        self._facts += facts

    def begin(self, fact: Fact) -> Refusal | None:
        refusal = self.lease.begin(*self._facts, fact)
        if refusal is None:
            self._facts = []
        return refusal

    def finish(self, *facts: Fact) -> Refusal | None:
        return self.lease.finish(*map(scrubbed, (*self._facts, *map(self._with_files, facts))))

    def files_in(self, text: str, attached: Iterable[str] = ()) -> tuple[FileInfo, ...]:
        """Return the files for a message: those that it names, if they are the run's."""
        if not (named := dict.fromkeys([*attached, *file_ids_in(text)[:_MOST_IDS]])):
            return ()
        return (*self.files.find(named).values(),)[: self.store.settings.files.max_per_message]

    def _with_files(self, fact: Fact) -> Fact:
        if isinstance(fact, CallReturned) and not (fact.is_error or self.rules.is_workflow):
            return replace(fact, files=self.files_in(fact.content))
        return fact

    def context(self, cancellation: Cancellation, ceiling: int = 0) -> StepContext:
        spec = self.spec
        is_call = self.name in self.lease.run.calls
        call_id = spec.call_id(self.name) if is_call else ""
        return StepContext(
            run_id=spec.id,
            call_id=call_id,
            idempotency_key=call_id or self.lease.id,
            session_id=spec.session.id if spec.session else None,
            user_id=spec.user_id,
            tenant=spec.tenant,
            tags=dict(spec.tags),
            headers=dict(self.lease.headers),
            cancellation=cancellation,
            ceiling=ceiling,
        )

    def event(self, type: str, **fields: Any) -> HookEvent:
        fields.update(run_id=self.spec.id, tenant=self.spec.tenant, tags=dict(self.spec.tags))
        return HookEvent(type=type, agent=self.agent.name, **fields)

    def require(self, grants: Iterable[str]) -> None:
        project, narrowed = self.store.settings.permissions, self.spec.grants
        for grant in grants:
            if project is not None and grant not in project:
                cure = self.store.settings.reword("Add it to `permissions` in stepwell.toml.")
            elif narrowed is not None and grant not in narrowed:
                cure = "Add it to the permissions given at submit, and by each Delegate above."
            else:
                continue
            problem = f"agent {self.agent.name!r} lacks the permission {grant!r}."
            raise Halted("PERMISSION_DENIED", f"{problem} {cure}")
