"""Each of a client's resources, for asyncio."""

from stepwell.client.awaiting.listings import listed
from stepwell.client.awaiting.threads import awaited
from stepwell.client.blocking import Client


class AsyncRuns:
    """`Client.runs` for asyncio."""

    def __init__(self, client: Client) -> None:
        self.list = listed(client.runs.list)
        """Runs, children included, newest first. It takes the filters of `Client.runs.list`."""


class AsyncAgents:
    """`Client.agents` for asyncio."""

    def __init__(self, client: Client) -> None:
        self.list = listed(client.agents.list)
        """The agents that workers have published, by name."""


class AsyncApprovals:
    """`Client.approvals` for asyncio. The first decision wins, and any other raises CONFLICT."""

    def __init__(self, client: Client) -> None:
        self.list = listed(client.approvals.list)
        """What waits for a person, oldest first. A run's list includes its descendants'."""
        self.get = awaited(client.approvals.get)
        """Return a pending approval. Raise CONFLICT if it is decided, or NOT_FOUND."""
        self.approve = awaited(client.approvals.approve)
        """Let the call run, in the name of `actor`. `input` replaces the whole of the model's."""
        self.reject = awaited(client.approvals.reject)
        """Refuse the call, in the name of `actor`. The model is told the `reason`, and goes on."""
        self.answer = awaited(client.approvals.answer)
        """Answer a question, in the name of `actor`. One that doesn't fit raises INVALID_INPUT."""
        self.resolve = awaited(client.approvals.resolve)
        """Settle a call in doubt: supply its `result`, have it run again, or end the run."""


class AsyncAudit:
    """`Client.audit` for asyncio."""

    def __init__(self, client: Client) -> None:
        self.list = listed(client.audit.list)
        """The audit log, newest first. It takes the filters of `Client.audit.list`."""
        self.acting_as = client.audit.acting_as
        """Have the log name `actor` for what this task does in a plain `with` block."""


class AsyncBatches:
    """`Client.batches` for asyncio."""

    def __init__(self, client: Client) -> None:
        self.list = listed(client.batches.list)
        """Batches, newest first."""
        self.get = awaited(client.batches.get)
        """Return a batch's counts by status and its cost. Raise NOT_FOUND if there is none."""
        self.cancel = awaited(client.batches.cancel)
        """Cancel each of its runs that has not ended. It is safe to repeat."""
        self.resume = awaited(client.batches.resume)
        """Resume each run that failed, or was blocked, cancelled or in doubt, if it can be."""


class AsyncBudgets:
    """`Client.budgets` for asyncio."""

    def __init__(self, client: Client) -> None:
        self.list = listed(client.budgets.list)
        """Budgets by name."""
        self.get = awaited(client.budgets.get)
        """Return a budget in its current period. Raise NOT_FOUND if it was never set."""
        self.set = awaited(client.budgets.set)
        """Create a budget, or change its limit and `period`. What it has spent stays."""
        self.delete = awaited(client.budgets.delete)
        """Delete a budget. Raise CONFLICT while a live run, a schedule or a tenant names it."""


class AsyncCosts:
    """`Client.costs` for asyncio."""

    def __init__(self, client: Client) -> None:
        self.report = awaited(client.costs.report)
        """Add up what finished runs spent, in a row for each group. It needs `history_url`."""


class AsyncSchedules:
    """`Client.schedules` for asyncio."""

    def __init__(self, client: Client) -> None:
        self.list = listed(client.schedules.list)
        """Schedules by name."""
        self.get = awaited(client.schedules.get)
        """Return a schedule with its next times and last runs. Raise NOT_FOUND if there is none."""
        self.set = awaited(client.schedules.set)
        """Create or replace a schedule, which ticks by `cron` or `every`."""
        self.pause = awaited(client.schedules.pause)
        """Start no more runs until it is resumed. Those that are live go on."""
        self.resume = awaited(client.schedules.resume)
        """Go on from its next tick. Those of the pause are not made up for."""
        self.delete = awaited(client.schedules.delete)
        """Delete a schedule, and return whether there was one. Its live runs go on."""


class AsyncSessions:
    """`Client.sessions` for asyncio. Under user scope each call needs `user_id`."""

    def __init__(self, client: Client) -> None:
        self.list = listed(client.sessions.list)
        """An agent's sessions, newest first. Those in DynamoDB can't be listed."""
        self.messages = listed(client.sessions.messages)
        """The messages of a session's finished turns, oldest first."""
        self.add = awaited(client.sessions.add)
        """Add whole turns from elsewhere to a session, and return how many messages that was."""
        self.file = awaited(client.sessions.file)
        """Read a file of a session's finished turns. Raise NOT_FOUND for any other."""
        self.delete = awaited(client.sessions.delete)
        """Delete a session, and return whether there was one. Raise CONFLICT under a live turn."""


class AsyncTenants:
    """`Client.tenants` for asyncio."""

    def __init__(self, client: Client) -> None:
        self.list = listed(client.tenants.list)
        """The tenants that have an entry or a kept run, by name."""
        self.get = awaited(client.tenants.get)
        """Return a tenant. Raise NOT_FOUND if it has no entry and no kept run."""
        self.set = awaited(client.tenants.set)
        """Create a tenant's entry, or replace all of it. It holds for its live runs too."""
        self.delete = awaited(client.tenants.delete)
        """Delete a tenant's entry, and return whether there was one. All else of its stays."""
        self.erase = awaited(client.tenants.erase)
        """Erase all that is kept of a tenant, from every store, in the name of `actor`."""
