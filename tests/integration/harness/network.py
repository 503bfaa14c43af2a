"""Private network namespaces, with no route out. Making one needs root.

A namespace belongs to the thread that entered it, and to the threads and processes it starts.
"""

import contextlib
import ctypes
import os
import socket
import subprocess
from pathlib import Path
from typing import Iterator, Sequence

CLONE_NEWNET = 0x40000000

# Every address of these two ranges is local. 203.0.113.0/24 has no route.
SETUP = """
link set lo up
address add 192.0.2.1/24 dev lo
address add 198.51.100.1/24 dev lo
"""

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, call: str) -> None:
    if result != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{call}: {os.strerror(number)}")


@contextlib.contextmanager
def _returning() -> Iterator[None]:
    with open("/proc/thread-self/ns/net", "rb") as home:
        try:
            yield
        finally:
            _check(_libc.setns(home.fileno(), CLONE_NEWNET), "setns")


@contextlib.contextmanager
def inside(namespace: str) -> Iterator[None]:
    """Enters an existing namespace, such as /run/netns/NAME or /proc/PID/ns/net."""
    with _returning(), open(namespace, "rb") as target:
        _check(_libc.setns(target.fileno(), CLONE_NEWNET), "setns")
        yield


@contextlib.contextmanager
def private_network() -> Iterator["Network"]:
    with _returning():
        _check(_libc.unshare(CLONE_NEWNET), "unshare (these tests need root)")
        subprocess.run(["ip", "-batch", "-"], input=SETUP, text=True, check=True)
        yield Network()


class Network:
    """The namespace that private_network() made."""

    def __init__(self) -> None:
        self._tables = 0

    def add_address(self, host: str) -> None:
        options = ["nodad"] if ":" in host else []
        subprocess.run(["ip", "address", "replace", host, "dev", "lo", *options], check=True)

    def sysctl(self, name: str, value: object) -> None:
        """Sets net.NAME, which is this namespace's own."""
        Path("/proc/sys/net", name.replace(".", "/")).write_text(str(value))

    def drop(self, *matches: str) -> str:
        """Silently drops packets that fit any of these nft matches. Returns a handle for mend()."""
        self._tables += 1
        table = f"fault{self._tables}"
        rules = "".join(f"{match} drop; " for match in matches)
        _nft(f"table inet {table} {{ chain input {{ "
             f"type filter hook input priority 0; {rules} }}; }}")
        return table

    def black_hole(self, *hosts: str) -> str:
        return self.drop(*(f"{'ip6' if ':' in host else 'ip'} {end} {host}"
                           for host in hosts for end in ("saddr", "daddr")))

    def front(self, host: str, replicas: Sequence[str], randomly: bool = False) -> None:
        """Like a cloud balancer or a NodePort: new connections to `host` go to these hosts, in
        turn or at random. Open ones stay where they are when it is called again."""
        table = "front_" + host.replace(".", "_")
        choices = ", ".join(f"{index} : {replica}" for index, replica in enumerate(replicas))
        _nft(f"table ip {table} {{ chain output {{ type nat hook output priority -100; }}; }}\n"
             f"flush chain ip {table} output\n"
             f"add rule ip {table} output ip daddr {host} dnat to numgen "
             f"{'random' if randomly else 'inc'} mod {len(replicas)} map {{ {choices} }}")

    def mend(self, handle: str) -> None:
        _nft(f"delete table inet {handle}")


def _nft(script: str) -> None:
    subprocess.run(["nft", "-f", "-"], input=script + "\n", text=True, check=True)


def join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def abort(connection: socket.socket) -> None:
    """Sends a reset now, even while another thread waits on the socket."""
    unspecified = bytes(16)
    _check(_libc.connect(connection.fileno(), unspecified, len(unspecified)), "disconnect")
    # Reads would now fail with ENOTCONN, which OpenSSL retries for ever. This gives them an end.
    with contextlib.suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


def with_files(files: dict[str, Path]) -> list[str]:
    """A command prefix that shows these files in place of system ones, to that command alone."""
    script = 'while [ "$1" != -- ]; do mount --bind "$1" "$2" || exit; shift 2; done; shift; ' \
        'exec "$@"'
    pairs = [word for target, source in files.items() for word in (str(source), target)]
    return ["unshare", "--mount", "--propagation", "private", "sh", "-c", script, "sh",
            *pairs, "--"]
