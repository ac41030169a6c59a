"""The faults, one after another in a seeded order, while a supervisor replaces dead workers."""

import random
import signal
import threading
import time
from collections import Counter, deque
from contextlib import suppress

from tests.chaos.agents import AMBUSH
from tests.chaos.hostile import HOSTILE_TOOLS
from tests.chaos.jobs import hostile_job
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for

_ON_ANY_REDIS = ("kill", "freeze", "sigterm", "ambush", "database kill")
FAULTS = (*_ON_ANY_REDIS, "redis restart", "redis freeze", "blackout")
# Of Redis's servers only one is harmed at a time, and the set is whole again before the next.
REPLICATED_FAULTS = (
    *_ON_ANY_REDIS,
    *("master kill", "master freeze", "master cut off", "manual failover"),
    *("replica kill", "replica freeze"),
)


class Monkey:
    def __init__(self, fleet, database, effects, options):
        self.done = Counter()
        # For the producer to submit, so that their harm overlaps with the next faults.
        self.hostile_jobs = deque()
        self._fleet, self._effects, self._options = fleet, effects, options
        self._database = database
        self._dice, self._lease = random.Random(options.seed), options.lease
        self._killed, self._leaving = set(), set()
        self._stopped = threading.Event()

    def run(self):
        while not self._stopped.wait(0 if self._options.faults else None):
            for fault in self._dice.sample(self._options.faults, len(self._options.faults)):
                if self._stopped.wait(self._dice.uniform(0.5, 1.5) * self._options.calm):
                    return
                self._wait_for_a_full_fleet()
                if fault in HOSTILE_TOOLS:
                    self.hostile_jobs.append(hostile_job(self.done.total(), fault))
                    self.done[fault] += 1
                elif getattr(self, f"_{fault.replace(' ', '_')}")() is not False:
                    self.done[fault] += 1
            if self._options.once and self.has_done_all():
                return

    def stop(self):
        self._stopped.set()

    def has_done_all(self):
        return set(self.done) == set(self._options.faults) and not self.hostile_jobs

    def unexpected_exits(self):
        """Workers that died with no cause, or that SIGTERM did not end cleanly."""
        for worker in self._leaving:
            worker.process.wait()
        spared = [one for one in self._fleet.workers if one not in self._killed]
        return [one for one in spared if one.process.poll() not in self._statuses_for(one)]

    def _statuses_for(self, worker):
        if worker not in self._leaving:
            return [None]
        # A hostile tool may wedge it as it stops. Whom its supervisor blames is audited apart.
        last_error = worker.log.rpartition(" ERROR ")[2]
        return [0, 128 + signal.SIGKILL] if "The worker is killed, because" in last_error else [0]

    def _serving(self):
        return [one for one in self._fleet.workers if one.alive and one not in self._leaving]

    def _replace(self):
        for _ in range(self._options.workers - len(self._serving())):
            self._fleet.fork(concurrency=self._options.concurrency)

    def _wait_for_a_full_fleet(self):
        self._replace()
        for worker in self._serving():
            self._fleet.wait_until_listed(worker)

    def _kill(self):
        victim = self._dice.choice(self._serving())
        self._killed.add(victim)
        victim.kill()
        self._replace()

    def _sigterm(self):
        victim = self._dice.choice(self._serving())
        self._leaving.add(victim)
        victim.process.terminate()
        self._replace()

    def _freeze(self):
        victim = self._dice.choice(self._serving())
        victim.freeze()
        time.sleep(self._dice.uniform(0.5, 1.5) * self._lease)
        victim.thaw()

    def _redis_restart(self):
        self._fleet.redis.kill()
        time.sleep(self._dice.choice((0, 0, 0.5, 1.2)) * self._lease)
        self._fleet.redis.start()

    def _redis_freeze(self):
        self._fleet.redis.freeze()
        time.sleep(self._dice.uniform(0.2, 1.3) * self._lease)
        self._fleet.redis.thaw()

    def _database_kill(self):
        self._database.kill()
        time.sleep(self._dice.uniform(0, 1.5) * self._lease)
        self._database.start()

    def _master_kill(self):
        self._replace_master(RedisServer.kill, RedisServer.start)

    def _master_freeze(self):
        self._replace_master(RedisServer.freeze, RedisServer.thaw)

    def _master_cut_off(self):
        """Workers and producers still reach it, and it goes on taking their writes."""
        self._replace_master(self._fleet.redis.cut_off, self._fleet.redis.reconnect)

    def _replace_master(self, harm, heal):
        redis = self._fleet.redis
        harm(old := redis.master)
        redis.wait_for_successor(old)
        time.sleep(self._dice.uniform(0.2, 1.5) * self._lease)
        heal(old)
        redis.wait_until_whole()

    def _manual_failover(self):
        redis = self._fleet.redis
        redis.wait_for_successor(redis.order_failover())
        redis.wait_until_whole()

    def _replica_kill(self):
        self._do_without_a_replica(RedisServer.kill, RedisServer.start)

    def _replica_freeze(self):
        self._do_without_a_replica(RedisServer.freeze, RedisServer.thaw)

    def _do_without_a_replica(self, harm, heal):
        harm(victim := self._dice.choice(self._fleet.redis.replicas))
        time.sleep(self._dice.uniform(0.5, 2) * self._lease)
        heal(victim)
        self._fleet.redis.wait_until_whole()

    def _blackout(self):
        """Redis and every worker die at once."""
        self._fleet.redis.kill()
        for victim in self._fleet.workers:
            if victim.alive:
                self._killed.add(victim)
                victim.kill()
        self._fleet.redis.start()
        self._replace()

    def _ambush(self):
        """A freeze that is aimed: see `agents._spring_ambush`."""
        earlier, trap = set(self._effects.ambushes), self._fleet.folder / AMBUSH
        trap.touch()
        while not (sprung := set(self._effects.ambushes) - earlier):
            if self._stopped.wait(0.02):
                trap.unlink(missing_ok=True)
                return False
        ambush = self._effects.ambushes[sprung.pop()]
        # It is not taken over if the run is cancelled or out of money.
        was_taken_over = ambush.taken_over.wait(5 * self._lease)
        self._fleet.worker(ambush.pid).thaw()
        time.sleep(1.5)
        if was_taken_over and not self._options.fenced:
            with suppress(AssertionError):
                wait_for(self._has_repeated_a_write, timeout=30)
        ambush.over.set()
        return was_taken_over

    def _has_repeated_a_write(self):
        seen = self._effects.seen.copy()
        return any(len(keys) > 1 for (kind, _), keys in seen.items() if kind != "upsert")
