"""A namespace whose only worker is the test, so that it sees each step in its turn."""

from stepwell_broker.dispatcher.steps.wake_waiters import wake_waiters
from stepwell_broker.leases.holder import Leases
from stepwell_shared.machine import facts as f
from stepwell_shared.machine.state import Rules
from stepwell_shared.records.messages import Message
from tests.support.keyspace import Keyspace, Scores


class Desk:
    def __init__(self, fleet):
        self.client, self.store = fleet.client, fleet.store
        self.space = Keyspace(fleet.store, fleet.redis.raw)
        self._leases = Leases(fleet.store)

    def submit(self, count=1, **options):
        """Each call is a group of its own, unless it submits one run."""
        return self.client.submit_many("clerk", ["go"] * count, **options)

    def set_entry(self, tenant, **fields):
        self.space.seed({f"tenant:{tenant}": fields})
        self.space.seed({"waitlists": Scores({self.store.keys.tenant(tenant): 1})})
        while wake_waiters(self.store):
            pass

    def claim(self):
        """Return the lease of the step that a free slot gets, or None."""
        while step_id := self.space.take():
            if lease := self._leases.claim(step_id, self._leases.new_token(), "stepwell", 0):
                return lease
        return None

    def claims(self, count=10_000):
        leases = []
        while len(leases) < count and (lease := self.claim()):
            leases.append(lease)
        return leases

    def specs(self, count):
        return [lease.run.spec for lease in self.claims(count)]

    def leftovers(self):
        kinds = (":line", "backlog:", "bell:", ":seats")
        return [key for key in self.space.read() if any(kind in key for kind in kinds)]


def opening(lease):
    rules = Rules(output_retries=100)
    return [] if lease.run.has_input else [f.Opened(rules), f.InputAccepted("go")]


def answer(lease):
    reply = f.ModelReplied(lease.name, f.Bill())
    lease.finish(*opening(lease), reply, f.Answered(Message("assistant"), "ok"))


def go_on(lease):
    """End a model step so that the run has another."""
    reply = f.ModelReplied(lease.name, f.Bill())
    lease.finish(*opening(lease), reply, f.AnswerInvalid(Message("assistant"), "No."))
