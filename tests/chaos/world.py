"""What lies outside Stepwell and is never harmed: the systems that tools touch, and a provider."""

import json
import random
import re
import threading
import time
from collections import Counter, defaultdict
from socketserver import StreamRequestHandler, ThreadingTCPServer

from stepwell_shared.records.usage import Usage
from tests.support.background import InBackground
from tests.support.provider_server import Failure, Raw, Reply

USAGE = Usage(10, 5)
# At the dollar for a million tokens that the project charges.
PRICE_OF_A_REPLY = 15
ERROR_RATE = 0.03
SECONDS_AN_EFFECT = 0.1


class Effects(InBackground, ThreadingTCPServer):
    """Counts side effects. `seen[kind, job]` has the idempotency key of each request.

    `most_at_once` leaves out a call that comes late, as from a worker that was frozen: its permit
    may have lapsed with its lease.
    """

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, lease):
        super().__init__(("127.0.0.1", 0), _Effect)
        self.port = self.server_address[1]
        self.seen = defaultdict(list)
        self.ambushes = {}
        self.tenants, self.most_at_once = defaultdict(set), Counter()
        self._lease, self._lock = lease, threading.Lock()
        self._starts = defaultdict(list)

    def take(self, kind, run_id, job=None, key=None, pid=None, tenant=None, began=None):
        if kind == "ambushed":
            self.ambushes[run_id] = Ambush(pid)
            return
        self.seen[kind, job].append(key)
        self.tenants[job.partition(".")[0]].add(tenant)
        with self._lock:
            if (now := time.time()) - began < self._lease / 2:
                under_way = [at for at in self._starts[kind] if now - at < SECONDS_AN_EFFECT]
                self._starts[kind] = [*under_way, now]
                self.most_at_once[kind] = max(self.most_at_once[kind], len(under_way) + 1)
        if (ambush := self.ambushes.get(run_id)) and not ambush.taken_over.is_set():
            # The frozen worker wakes while its successor is in the middle of the same write.
            ambush.taken_over.set()
            ambush.over.wait(60)
        time.sleep(SECONDS_AN_EFFECT)

    def handle_error(self, request, client_address):
        """A killed worker hangs up."""


class Ambush:
    def __init__(self, pid):
        self.pid, self.taken_over, self.over = pid, threading.Event(), threading.Event()


class _Effect(StreamRequestHandler):
    def handle(self):
        self.server.take(**json.loads(self.rfile.readline()))
        self.wfile.write(b"done")


class Models:
    """Makes the calls that a turn's input plans, and fails now and then. `billed` is by budget."""

    def __init__(self, seed):
        self.billed, self.errors = Counter(), 0
        self._dice, self._lock = random.Random(seed), threading.Lock()
        self.may_answer = threading.Event()

    def __call__(self, request):
        self.may_answer.wait(60)
        messages = request.messages
        if "tools" not in request.json:
            return Reply("A summary.", usage=USAGE)
        start, order = _last_order(messages)
        done = sum(one["role"] == "assistant" for one in messages[start:])
        with self._lock:
            if self._dice.random() < ERROR_RATE:
                self.errors += 1
                return self._dice.choice([Failure(429), Failure(500), Failure(503), _cut_off()])
            self.billed[order["budget"]] += PRICE_OF_A_REPLY
            wait = self._dice.uniform(0, 0.05)
        if done < len(order["batches"]):
            return Reply(
                calls=[tuple(one) for one in order["batches"][done]], usage=USAGE, wait=wait
            )
        return Reply(f"Finished {order['job']}.", usage=USAGE, wait=wait)


def _last_order(messages):
    """A summary or a file may be in the same message."""
    for place, message in reversed([*enumerate(messages)]):
        if message["role"] == "user":
            content = message["content"]
            texts = [content] if isinstance(content, str) else [one["text"] for one in content]
            if found := re.search(r'^\{"job".*\}$', "\n".join(texts), re.MULTILINE):
                return place, json.loads(found[0])
    raise AssertionError(messages)


def _cut_off():
    return Raw([b"HTTP/1.1 200 OK\r\ncontent-length: 500\r\n\r\n{"], status=None)
