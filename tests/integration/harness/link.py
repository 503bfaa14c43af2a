"""A path that can be slow, stalled or cut, between a test's network namespace and a second one.

It is two TUN devices and a thread that carries their packets, so it needs no netem in the kernel.
"""

import collections
import fcntl
import os
import select
import socket
import struct
import subprocess
import threading
import time
from dataclasses import dataclass
from typing import Callable, Optional

from harness.cluster import Apiserver, Cluster
from harness.network import inside, private_network

NEAR_HOST = "198.18.0.1"
FAR_NETWORK = "203.0.113"
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
POLL_SECONDS = 0.02
TCP_SYN = 0x02


@dataclass(frozen=True)
class Segment:
    """What a firewall sees of a TCP packet."""

    outward: bool  # from the near end to the far one
    far_host: str
    near_port: int
    syn: bool


def _segment(packet: bytes, outward: bool) -> Optional[Segment]:
    """None unless it is TCP over IPv4."""
    if packet[0] >> 4 != 4 or packet[9] != socket.IPPROTO_TCP:
        return None
    source, destination, flags = struct.unpack_from("!HH9xB", packet, 4 * (packet[0] & 15))
    far_host = socket.inet_ntoa(packet[16:20] if outward else packet[12:16])
    return Segment(outward, far_host, source if outward else destination, bool(flags & TCP_SYN))


def _open_end(own: str, others: str) -> int:
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH22x", b"link0", IFF_TUN | IFF_NO_PI))
    subprocess.run(["ip", "-batch", "-"], text=True, check=True, input=(
        f"address add {own} dev link0\nlink set link0 up\nroute replace {others} dev link0\n"))
    return descriptor


class Link:
    """Its far end is a new namespace, with no other route, that holds all of 203.0.113.0/24."""

    def __init__(self) -> None:
        self.round_trip = 0.0  # seconds, half of them each way
        self.stalled = False  # packets queue, and then all arrive
        self.cut = False  # packets are lost
        self.drops: Callable[[Segment], bool] = lambda _: False  # chooses packets to lose
        self._near = _open_end(NEAR_HOST, f"{FAR_NETWORK}.0/24")
        with private_network() as far:
            far.add_address(f"{FAR_NETWORK}.1/24")
            self._far = _open_end("198.18.0.2", NEAR_HOST)
            self._namespace = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self._closing = False
        self._carrier = threading.Thread(target=self._carry, daemon=True)
        self._carrier.start()

    def up(self, cluster: Cluster, count: int) -> list[Apiserver]:
        """Like Cluster.up(), at the far end."""
        with inside(f"/proc/self/fd/{self._namespace}"):
            servers = [cluster.add(f"{FAR_NETWORK}.{11 + index}") for index in range(count)]
        cluster.advertise(*cluster.servers)
        return servers

    def close(self) -> None:
        self._closing = True
        self._carrier.join()
        for descriptor in (self._near, self._far, self._namespace):
            os.close(descriptor)

    def _carry(self) -> None:
        queue: collections.deque[tuple[float, int, bytes]] = collections.deque()
        poller = select.poll()
        for end in (self._near, self._far):
            poller.register(end, select.POLLIN)
        while not self._closing:
            wait = POLL_SECONDS
            if queue and not self.stalled:
                wait = min(wait, max(0, queue[0][0] - time.monotonic()))
            for end, _ in poller.poll(wait * 1000):
                packet = os.read(end, 65536)
                segment = _segment(packet, outward=end == self._near)
                if not self.cut and not (segment and self.drops(segment)):
                    queue.append((time.monotonic() + self.round_trip / 2,
                                  self._far if end == self._near else self._near, packet))
            while queue and not self.stalled and queue[0][0] <= time.monotonic():
                _, end, packet = queue.popleft()
                os.write(end, packet)
