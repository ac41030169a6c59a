"""The mix of runs. A job's name goes into each of its effects, so the world can count them."""

import itertools
import json
import random
from dataclasses import dataclass, field

from stepwell import File, Outcome, Run

# A tight budget pays for about two runs, and eight reach for it at once.
ROOMY, TIGHT = 10**9, 70
# A budget whose run pauses after its first call, until the producer raises it.
PAUSING = 25
SCHEDULE = "every-second"
KINDS = (
    "read",
    "write",
    "approval",
    "upsert",
    "delegate",
    "turn",
    "wait",
    "votes",
    "workflow",
    "handoff",
    "file",
)
# One has no entry, and some runs have no tenant. The names of sessions and batches are shared.
TENANTS = (None, "acme", "acme", "globex: ü", "initech")


@dataclass
class Job:
    """`effects` are the (kind, name) that a job makes, once each, if it succeeds."""

    name: str
    kind: str
    budget: str
    agent: str = "clerk"
    batches: list = field(default_factory=list)
    effects: list = field(default_factory=list)
    session: str | None = None
    tenant: str | None = None
    priority: str = "normal"
    batch: str | None = None
    is_approved: bool = True
    is_cancelled: bool = False
    is_steered: bool = False
    run: Run | None = None
    # What the producer was told while the faults went on.
    decisions: list = field(default_factory=list)
    seen: Outcome | None = None
    # The run that failed, if `run` resumes one.
    resumed: Run | None = None

    @property
    def input(self):
        fields = {"job": self.name, "budget": self.budget, "batches": self.batches}
        return fields if self.kind == "workflow" else json.dumps(fields)

    @property
    def file(self):
        return File(f"The papers of {self.name}".encode()) if self.kind == "file" else None

    @property
    def limit(self):
        return {"tight": TIGHT, "pausing": PAUSING}.get(self.budget.partition("-")[0], ROOMY)

    def calls(self, *tools):
        """Add one batch for each tool."""
        self.batches += [[(tool, {"job": self.name})] for tool in tools]
        self.effects += [(tool, self.name) for tool in tools if tool not in ("lookup", "nap")]
        return self


def hostile_job(number, tool):
    name = f"hostile-{number}"
    return Job(name, "hostile", "north", "vandal", batches=[[(tool, {"job": name})]])


def endless_jobs(seed):
    dice = random.Random(seed)
    return (_job(number, dice) for number in itertools.count())


def _job(number, dice):
    budget = f"tight-{number // 100}" if number % 100 < 8 else dice.choice(("north", "south"))
    if number % 100 == 8:
        budget = f"pausing-{number}"
    job = Job(f"job-{number}", dice.choice(KINDS), budget)
    job.is_cancelled = dice.random() < 0.02
    job.tenant, job.priority = dice.choice(TENANTS), dice.choice(("high", "normal", "low"))
    job.batch = dice.choice((None, f"batch-{number // 50}"))
    match job.kind:
        case "read":
            job.batches = [[("lookup", {"job": job.name})] * 3]
        case "write":
            job.calls("lookup", "ship")
        case "approval":
            job.calls("refund")
            job.is_approved = dice.random() < 0.8
        case "upsert":
            job.calls("upsert")
        case "wait":
            job.batches = [[("ask_user", {"question": job.name})]]
            job.calls("export", "nap")
        case "votes":
            job.calls("wire")
        case "delegate":
            children = [
                Job(f"{job.name}.{tool}", "child", job.budget).calls(tool)
                for tool in ("ship", "refund")
            ]
            job.agent = "manager"
            job.batches = [[("agent_clerk", {"prompt": child.input}) for child in children]]
            job.effects = [effect for child in children for effect in child.effects]
        case "workflow":
            child = Job(f"{job.name}.child", "child", job.budget).calls("lookup", "ship")
            job.calls("ship", "refund", "upsert")
            job.agent, job.batches = "procedure", child.batches
            job.effects += child.effects
        case "handoff":
            job.agent, job.batches = "greeter", [[("transfer_to_clerk", {})]]
            job.calls("ship")
        case "file":
            job.batches = [[("stamp", {"papers": job.file.id})]]
        case "turn":
            job.agent, job.session = "talker", f"session-{number // 100}"
            job.calls("ship")
    return job
