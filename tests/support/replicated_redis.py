"""A master, two replicas and their Sentinels on loopback, which stand in for a RedisServer."""

import shutil
import subprocess
from contextlib import ExitStack, suppress

import redis

from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import wait_for

SERVICE, PASSWORD = "main", "correct-horse-7"
# Servers and Sentinels log in to a server as `peer`, so that it can be cut off from them alone.
NODE = f"""
repl-diskless-sync-delay 0
user peer on >{PASSWORD} ~* &* +@all
masteruser peer
masterauth {PASSWORD}
"""
SENTINEL = f"""
bind 127.0.0.1
logfile sentinel.log
sentinel monitor {SERVICE} 127.0.0.1 {{master}} 2
sentinel auth-user {SERVICE} peer
sentinel auth-pass {SERVICE} {PASSWORD}
sentinel down-after-milliseconds {SERVICE} {{down_after}}
sentinel failover-timeout {SERVICE} 5000
"""


class Sentinel:
    """`port` is the plain one, whatever `config` adds."""

    def __init__(self, folder, config, password=None):
        self.port, self._folder = free_port(), folder
        folder.mkdir()
        login = f"requirepass {password}\n" if password else ""
        (folder / "sentinel.conf").write_text(f"port {self.port}\n{login}{config}")
        self.raw = redis.Redis("127.0.0.1", self.port, password=password, protocol=2, retry=None)

    def __enter__(self):
        program = shutil.which("redis-server") or "valkey-server"
        command = [program, self._folder / "sentinel.conf", "--sentinel"]
        self.process = subprocess.Popen(command, cwd=self._folder)
        wait_for(self._answers, "a Sentinel to start")
        return self

    def _answers(self):
        assert self.process.poll() is None, "a Sentinel exited"
        with suppress(redis.ConnectionError):
            return self.raw.ping()

    def __exit__(self, *exception):
        self.raw.close()
        self.process.kill()
        self.process.wait()


class ReplicatedRedis:
    """With no Sentinels, `url` is the first master's. `down_after` is in seconds."""

    def __init__(self, folder, *options, sentinels=3, down_after=1.0):
        self._folder, self._options = folder, options
        self._count, self._down_after = sentinels, down_after
        self.nodes, self.sentinels = [], []

    def __enter__(self):
        with ExitStack() as stack:
            for number in range(3):
                (folder := self._folder / f"redis-{number}").mkdir()
                config = NODE + (f"replicaof 127.0.0.1 {self.nodes[0].port}\n" if number else "")
                node = RedisServer(folder, *self._options, password=PASSWORD, config=config)
                self.nodes.append(stack.enter_context(node))
            self.wait_until_whole()
            down_after = round(self._down_after * 1000)
            config = SENTINEL.format(master=self.nodes[0].port, down_after=down_after)
            for number in range(self._count):
                sentinel = Sentinel(self._folder / f"sentinel-{number}", config)
                self.sentinels.append(stack.enter_context(sentinel))
            self.wait_until_whole()
            self._running = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._running.close()

    @property
    def url(self):
        if not self.sentinels:
            return self.nodes[0].url
        places = ",".join(f"127.0.0.1:{one.port}" for one in self.sentinels)
        return f"redis+sentinel://:{PASSWORD}@{places}/{SERVICE}/0"

    @property
    def raw(self):
        return self.master.raw

    @property
    def master(self):
        """The server that all Sentinels name, once they agree."""
        return wait_for(self._agreed, "the Sentinels to agree")

    @property
    def replicas(self):
        master = self.master
        return [node for node in self.nodes if node is not master]

    def _agreed(self):
        named = {one.raw.sentinel_master(SERVICE)["port"] for one in self.sentinels}
        return next((node for node in self.nodes if named <= {node.port}), None)

    def wait_for_successor(self, old):
        return wait_for(lambda: (new := self._agreed()) is not old and new, "a new master")

    def order_failover(self):
        """Return the old master, once a Sentinel has begun to replace it."""

        def order():
            with suppress(redis.ResponseError):
                return self.sentinels[0].raw.execute_command("SENTINEL", "FAILOVER", SERVICE)

        old = self.master
        wait_for(order, "a Sentinel to take the order")
        return old

    def cut_off(self, node):
        """Part a server from the other servers and the Sentinels. Clients still reach it."""
        node.raw.execute_command("ACL", "SETUSER", "peer", "off")
        node.raw.client_kill_filter(user="peer")

    def reconnect(self, node):
        node.raw.execute_command("ACL", "SETUSER", "peer", "on")
        # Those that were refused are still connected, and would not log in again.
        for client in node.raw.client_list():
            if client["cmd"] in ("ping", "info", "publish", "subscribe", "auth"):
                node.raw.client_kill_filter(_id=client["id"])

    def wait_until_whole(self):
        try:
            wait_for(self._is_whole, "a master, two replicas and Sentinels that know them", 120)
        except AssertionError as error:
            error.add_note(f"The servers' and the Sentinels' logs are in {self._folder}")
            raise

    def _is_whole(self):
        with suppress(redis.ConnectionError):
            state = self.raw.info("replication")
            links = [state.get(f"slave{number}", {}).get("state") for number in range(2)]
            return links == ["online"] * 2 and all(map(self._knows_all, self.sentinels))

    def _knows_all(self, sentinel):
        master = sentinel.raw.sentinel_master(SERVICE)
        replicas = sentinel.raw.sentinel_slaves(SERVICE)
        states = [(one["flags"], one["master-link-status"]) for one in replicas]
        expected = ("master", self._count - 1, [("slave", "ok")] * 2)
        return (master["flags"], master["num-other-sentinels"], states) == expected
