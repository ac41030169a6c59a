"""The faults, one after another in a seeded order, while a supervisor replaces dead workers."""

import random
import signal
import threading
import time
from collections import Counter

from tests.chaos.agents import AMBUSH

FAULTS = ("kill", "freeze", "sigterm", "redis restart", "redis freeze", "blackout", "ambush")


class Monkey:
    def __init__(self, fleet, effects, options):
        self.done = Counter()
        self._fleet, self._effects, self._options = fleet, effects, options
        self._dice, self._lease = random.Random(options.seed), options.lease
        self._killed, self._leaving = set(), set()
        self._stopped = threading.Event()

    def run(self):
        while True:
            for fault in self._dice.sample(self._options.faults, len(self._options.faults)):
                if self._stopped.wait(self._dice.uniform(0.5, 1.5) * self._options.calm):
                    return
                self._wait_for_a_full_fleet()
                if getattr(self, f"_{fault.replace(' ', '_')}")() is not False:
                    self.done[fault] += 1

    def stop(self):
        self._stopped.set()

    def has_done_all(self):
        return set(self.done) == set(self._options.faults)

    def unexpected_exits(self):
        """Workers that died with no cause, or that SIGTERM did not end cleanly."""
        for worker in self._leaving:
            worker.process.wait()
        spared = [one for one in self._fleet.workers if one not in self._killed]
        return [
            one for one in spared if one.process.poll() != (0 if one in self._leaving else None)
        ]

    def _serving(self):
        return [one for one in self._fleet.workers if one.alive and one not in self._leaving]

    def _replace(self):
        for _ in range(self._options.workers - len(self._serving())):
            self._fleet.fork(self._options.concurrency)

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
        self._fleet.redis.process.send_signal(signal.SIGSTOP)
        time.sleep(self._dice.uniform(0.2, 1.3) * self._lease)
        self._fleet.redis.process.send_signal(signal.SIGCONT)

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
        ambush.over.set()
        return was_taken_over
