"""How long a fault really lasts for clients that have no balancer."""

import contextlib
import http.client
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from .client import Client

# With no resourceVersion, the read needs etcd and its quorum.
READ = "/api/v1/namespaces/default"
PAUSE = 0.05


class StallMeter:
    """Reads through each client throughout a `with` block. Afterwards `longest` is the most seconds
    that any went without a success, which overstates a stall by up to PAUSE."""

    def __init__(self, clients: Sequence[Client]) -> None:
        self.longest = 0.0
        self._clients = clients
        self._ending = threading.Event()
        self._threads = ThreadPoolExecutor(len(clients))

    def __enter__(self) -> "StallMeter":
        connections = [client.connect() for client in self._clients]
        self._gaps = [self._threads.submit(self._longest_gap, client, connection, time.monotonic())
                      for client, connection in zip(self._clients, connections)]
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        self._threads.shutdown()
        self.longest = max(gap.result() for gap in self._gaps)

    def _longest_gap(self, client: Client, connection: http.client.HTTPSConnection,
                     passed_at: float) -> float:
        longest = 0.0
        while not self._ending.wait(PAUSE):
            passed = False
            try:
                connection.request("GET", READ)
                response = connection.getresponse()
                response.read()
                passed = response.status == 200
            except (OSError, http.client.HTTPException):
                connection.close()
                with contextlib.suppress(OSError):
                    connection = client.connect()
            now = time.monotonic()
            longest = max(longest, now - passed_at)
            if passed:
                passed_at = now
        connection.close()
        return longest
