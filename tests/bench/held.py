"""Connections that a node holds to real apiservers, and whether each has been cut."""

import contextlib
import http.client
import json
import random
import ssl
import threading

from harness.clients import is_open
from lab.client import Client

SERVICES = "/api/v1/services"
BUSY_PAUSE = 1
PATIENCE = 90  # longer than the apiserver's own limit for a request


class Held:
    """A connection that sends nothing until watch() or keep_asking()."""

    def __init__(self, client: Client) -> None:
        self._connection = client.connect(PATIENCE)
        self._closing = threading.Event()
        self._asker: threading.Thread | None = None
        self._events: http.client.HTTPResponse | None = None
        assert isinstance(self._connection.sock, ssl.SSLSocket)
        self._socket = self._connection.sock

    def reaches(self, ip: str) -> bool:
        """Whether its apiserver's certificate has this address."""
        return ("IP Address", ip) in (self._socket.getpeercert() or {})["subjectAltName"]

    def _get(self, path: str) -> http.client.HTTPResponse:
        self._connection.request("GET", path)
        return self._connection.getresponse()

    def watch(self) -> None:
        """Opens a watch on which nothing happens."""
        version = json.load(self._get(SERVICES))["metadata"]["resourceVersion"]
        self._events = self._get(f"{SERVICES}?watch=1&resourceVersion={version}")
        assert self._events.status == 200

    def keep_asking(self, path: str) -> None:
        """Waits for each answer, whatever its status, and asks again BUSY_PAUSE later."""
        def ask() -> None:
            pause = random.uniform(0, BUSY_PAUSE)
            with contextlib.suppress(OSError, http.client.HTTPException):
                while not self._closing.wait(pause):
                    self._get(path).read()
                    pause = BUSY_PAUSE

        with self._get(path) as first:
            assert first.status == 200, first.read()
            first.read()
        self._asker = threading.Thread(target=ask)
        self._asker.start()

    @property
    def cut(self) -> bool:
        """Whether the other end has closed or reset it. An HTTP error is not a cut."""
        try:
            return not is_open(self._socket)
        except ValueError:  # http.client closes a socket whose end it has read
            return True

    def close(self) -> None:
        self._closing.set()
        if self._asker:
            self._asker.join()
        if self._events:
            self._events.close()
        self._connection.close()
