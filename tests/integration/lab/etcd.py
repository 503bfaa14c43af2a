"""etcd: a cluster of one or more members, with the faults that a member can suffer."""

import contextlib
import http.client
import platform
from collections.abc import Sequence
from pathlib import Path

from harness.wait import wait_for

from .host import Host, Process

CLIENT_PORT, PEER_PORT = 2379, 2380


def _peer_url(host: Host) -> str:
    return f"http://{host.ip}:{PEER_PORT}"


class Member:
    """The member on `host`, of the cluster that has one on each of `hosts`."""

    def __init__(self, host: Host, hosts: Sequence[Host], directory: Path) -> None:
        self.host = host
        self.url = f"http://{host.ip}:{CLIENT_PORT}"
        self._command: list[str | Path] = [
            "etcd", "--name", host.name, "--data-dir", directory / host.name,
            "--listen-client-urls", self.url, "--advertise-client-urls", self.url,
            "--listen-peer-urls", _peer_url(host), "--initial-advertise-peer-urls", _peer_url(host),
            "--initial-cluster", ",".join(f"{each.name}={_peer_url(each)}" for each in hosts)]
        self._process = self._spawn()

    def _spawn(self) -> Process:
        # Variables, because a version that lacks a setting would refuse its flag.
        settings = {"ETCD_UNSAFE_NO_FSYNC": "true"}
        if platform.machine() == "aarch64":
            settings["ETCD_UNSUPPORTED_ARCH"] = "arm64"
        return self.host.spawn("etcd", self._command, settings)

    def freeze(self) -> None:
        self._process.freeze()

    def thaw(self) -> None:
        self._process.thaw()

    def kill(self) -> None:
        self._process.kill()

    def restart(self) -> None:
        """Kills it if it runs, and starts it on the same data. Returns at once."""
        self.kill()
        self._process = self._spawn()

    def heal(self) -> None:
        """Undoes freeze() and kill(). Returns at once."""
        if self._process.running:
            self.thaw()
        else:
            self.restart()

    def leads(self) -> bool:
        """By its own account. False if it does not answer."""
        connection = http.client.HTTPConnection(self.host.ip, CLIENT_PORT, timeout=2)
        with contextlib.closing(connection), \
                contextlib.suppress(OSError, http.client.HTTPException):
            with self.host.network():
                connection.connect()
            connection.request("GET", "/metrics")
            return b"\netcd_server_is_leader 1\n" in connection.getresponse().read()
        return False


class Etcd:
    """Starts a member on each host, and returns at once. A member ends when its host closes."""

    def __init__(self, hosts: Sequence[Host], directory: Path) -> None:
        self.members = [Member(host, hosts, directory) for host in hosts]

    def member_for(self, host: Host) -> Member:
        """The member on this host, or the first if it has none."""
        return next((each for each in self.members if each.host is host), self.members[0])

    def leader(self) -> Member:
        """Waits until exactly one member says that it leads."""
        def sole_leader() -> Member | None:
            leaders = [member for member in self.members if member.leads()]
            return leaders[0] if len(leaders) == 1 else None
        return wait_for(sole_leader, "etcd to have one leader")

    def followers(self) -> list[Member]:
        leader = self.leader()
        return [member for member in self.members if member is not leader]

    def freeze(self) -> None:
        for member in self.members:
            member.freeze()

    def heal(self) -> None:
        """Undoes every member's faults. Returns at once."""
        for member in self.members:
            member.heal()
