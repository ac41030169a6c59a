"""Servers that answer on a thread for the length of a `with` block."""

import threading
from contextlib import contextmanager


@contextmanager
def in_background(server):
    """Serve any `socketserver` server, and close it afterwards."""
    # The short poll is how soon `shutdown` returns.
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class InBackground:
    """Makes `with server:` do the same."""

    def __enter__(self):
        self._serving = in_background(self)
        return self._serving.__enter__()

    def __exit__(self, *exception):
        self._serving.__exit__(*exception)
