"""A client of the mock apiservers that behaves as kubelet does."""

import http.client
import socket
import ssl
import tempfile
from typing import Optional

from harness.clients import LISTEN, connect, is_open
from harness.cluster import NODE_LEASE, Cluster
from harness.wait import PATIENCE

FAILURES = (OSError, http.client.HTTPException)


class Kubelet:
    """It shows the node's certificate, and verifies the server's for 127.0.0.1. It keeps its
    connection after an HTTP error, as an HTTP/2 client with open watches does."""

    def __init__(self, cluster: Cluster, address: object = LISTEN,
                 timeout: float = PATIENCE) -> None:
        self.server: Optional[str] = None  # the last one to answer
        self.dials = 0
        self.socket: Optional[socket.socket] = None
        self._address, self._timeout = address, timeout
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._context.load_verify_locations(cadata=cluster.ca.certificate)
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(cluster.node.pem)
            file.flush()
            self._context.load_cert_chain(file.name)

    def renew(self, padding: int = 0) -> bool:
        """Whether one request that needs etcd succeeds. It dials first if it has no connection,
        and drops one that fails or times out."""
        try:
            if not self.socket:
                self.dials += 1
                self.socket = connect(self._address)
                self.socket.settimeout(self._timeout)
                self.socket = self._context.wrap_socket(self.socket, server_hostname="127.0.0.1")
            self.socket.sendall(f"GET {NODE_LEASE} HTTP/1.1\r\nHost: kubernetes\r\n"
                                f"Padding: {'x' * padding}\r\n\r\n".encode())
            with http.client.HTTPResponse(self.socket) as reply:
                reply.begin()
                reply.read()
                self.server = reply.getheader("Server")
                return reply.status == 200
        except FAILURES:
            self.close()
            return False

    @property
    def is_open(self) -> bool:
        return self.socket is not None and is_open(self.socket)

    def close(self) -> None:
        if self.socket:
            self.socket.close()
        self.socket = None


def failed_dials(cluster: Cluster, count: int = 12, timeout: float = PATIENCE,
                 padding: int = 0) -> int:
    """Dials in turn as a node's clients do: each keeps a good connection and drops a bad one."""
    kept = []
    for _ in range(count):
        kubelet = Kubelet(cluster, timeout=timeout)
        if kubelet.renew(padding):
            kept.append(kubelet)
        else:
            kubelet.close()
    for kubelet in kept:
        kubelet.close()
    return count - len(kept)
