"""Starts the MCP server of `mcp_server.py`."""

import os
import socket
import subprocess
import sys
from pathlib import Path

SHOP = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]
TOKEN = "shop-token-5f1d9c"


class HttpShop:
    """Keeps its port while the server behind it is stopped and started."""

    def __init__(self, ledger):
        self._ledger = ledger
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/mcp"
        self.start()

    def start(self):
        descriptor = self._listener.fileno()
        self.process = subprocess.Popen(
            [*SHOP, self._ledger, str(descriptor)],
            pass_fds=[descriptor],
            env=os.environ | {"SHOP_TOKEN": TOKEN},
        )

    def stop(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.stop()
        self._listener.close()
