"""Bad ways to Redis, each of which stands in for a RedisServer."""

import random
import select
import socket
from collections import Counter
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from tests.support.background import InBackground
from tests.support.lua import SCRIPTS

_NAMES = {script.sha.encode(): script.name for script in SCRIPTS.values()}
_JOBS = {script.name for path, script in SCRIPTS.items() if path.startswith("dispatcher/")}


class Link(InBackground, ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, redis):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.url = f"redis://127.0.0.1:{self.server_address[1]}/0"
        self.raw, self.port = redis.raw, redis.port
        self.era = 0

    def go_silent(self):
        """Have the open connections swallow everything, as a firewall that forgot them does."""
        self.era += 1

    def loses(self, request, reply):
        return False


class LossyLink(Link):
    """It lets each different call of a script run, and breaks the connection before the reply."""

    def __init__(self, redis):
        super().__init__(redis)
        self.lost = Counter()
        self._seen, self._dice = set(), random.Random(1)

    def loses(self, request, reply):
        name = next((name for sha, name in _NAMES.items() if sha in request[:100]), None)
        if name is None or request in self._seen or reply.startswith(b"-NOSCRIPT"):
            return False
        self._seen.add(request)
        # The dispatcher is what makes up for the others, so some of its replies must arrive.
        if name in _JOBS and self._dice.random() > 0.2:
            return False
        self.lost[name] += 1
        return True


class _Relay(BaseRequestHandler):
    def handle(self):
        client, request, era = self.request, b"", self.server.era
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.port)) as redis:
            for end in (client, redis):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while True:
                sender = select.select([client, redis], [], [])[0][0]
                if not (sent := sender.recv(1 << 20)):
                    return
                if era != self.server.era:
                    continue
                if sender is client:
                    request += sent
                    redis.sendall(sent)
                elif self.server.loses(request, sent):
                    return
                else:
                    request = b""
                    client.sendall(sent)
