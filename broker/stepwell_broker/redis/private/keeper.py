"""Keeps a private Redis alive for as long as anybody holds the users' lock.

`PrivateRedis` runs this file as a script, without site-packages: the standard library only.
Arguments: the paths of the server's lock and the users' lock, then the server's command.
"""

import fcntl
import os
import signal
import subprocess
import sys
import threading

SHUTDOWN_SECONDS = 30


def keep(server_lock: int, users: int, command: list[str]) -> None:
    unused = threading.Event()

    def wait_for_the_last_user() -> None:
        # Never released: a newcomer waits until this process, and so its server, has gone.
        fcntl.flock(users, fcntl.LOCK_EX)
        unused.set()

    threading.Thread(target=wait_for_the_last_user, daemon=True).start()
    server = subprocess.Popen(command, pass_fds=[server_lock])
    while not unused.wait(0.2):
        if server.poll() == -signal.SIGKILL:
            server = subprocess.Popen(command, pass_fds=[server_lock])
        elif server.returncode is not None:
            return
    server.terminate()
    try:
        server.wait(SHUTDOWN_SECONDS)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()


if __name__ == "__main__":
    server_lock, users_lock = (os.open(path, os.O_RDWR) for path in sys.argv[1:3])
    # Taken here: a lock handed down would be shared with the user, and with whatever that forks.
    fcntl.flock(server_lock, fcntl.LOCK_EX)
    # The keeper outlives the process that started it, so it must not be that one's child.
    if os.fork() == 0:
        keep(server_lock, users_lock, sys.argv[3:])
