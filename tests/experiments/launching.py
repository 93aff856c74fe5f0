"""Real processes on the loopback address, which never outlive a test."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

PATIENCE = 600
"""Seconds after which something has hung, however busy the machine."""


@contextmanager
def reserved_port():
    """Nothing listens on it, and no other process is given it."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@contextmanager
def started(log, module, *words):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": loopback}
    command = [sys.executable, "-m", module, *map(str, words)]
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, env=environment, cwd=log.parent) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()
