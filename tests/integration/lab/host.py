"""Hosts made of namespaces, and the processes that run on them."""

import functools
import os
import shlex
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from harness.network import inside
from harness.wait import wait_for

Command = Sequence[str | Path]


class LabError(Exception):
    """The lab itself failed."""


def environment() -> dict[str, str]:
    """Only PATH is inherited: the user's KUBECONFIG or HTTPS_PROXY must not reach the lab."""
    return {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}


def run(command: Command, stdin: str = "", timeout: float = 120) -> str:
    """Returns the command's output, or raises LabError with its complaint."""
    done = subprocess.run(command, input=stdin, env=environment(), timeout=timeout, text=True,
                          capture_output=True)
    if done.returncode != 0:
        raise LabError(f"{shlex.join(map(str, command))}: exit {done.returncode}\n"
                       f"{done.stdout}{done.stderr}")
    return done.stdout


@functools.cache
def kubernetes_minor() -> int:
    """34 for the programs of Kubernetes 1.34.3."""
    return int(run(["kubeadm", "version", "-o", "short"]).split(".")[1])


class Process:
    """A background program. It dies with the thread that started it, however that ends."""

    def __init__(self, command: Command, log: Path, env: Mapping[str, str] | None = None) -> None:
        self.log = log
        with log.open("ab") as output:
            self.popen = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command], env={**environment(), **(env or {})},
                stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True)
        self.pid = self.popen.pid

    @property
    def running(self) -> bool:
        return self.popen.poll() is None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def check_running(self) -> None:
        if not self.running:
            raise LabError(f"{self.log.stem} exited:\n{self.output()[-2000:]}")

    def freeze(self) -> None:
        self.popen.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.popen.send_signal(signal.SIGCONT)

    def stop(self, timeout: float = 120) -> int:
        """Asks it to end, and returns its exit status."""
        self.popen.terminate()
        return self.popen.wait(timeout)

    def kill(self) -> None:
        """Ends it at once, with any workers that it forked."""
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait()


class Host:
    """Network, UTS and mount namespaces. A host without a `hub` is one, and holds the bridge."""

    def __init__(self, name: str, ip: str, logs: Path, hub: "Host | None" = None) -> None:
        self.name = name
        self.ip = ip
        self.logs = logs
        self._holder = Process(
            ["unshare", "--net", "--uts", "--mount", "--propagation=private", "sleep", "infinity"],
            logs / f"{name}.log")
        self._processes = [self._holder]
        #: Put before a command, runs it on this host, as the same process.
        self.prefix = ["nsenter", f"--target={self._holder.pid}", "--net", "--uts", "--mount"]
        self.namespace = f"/proc/{self._holder.pid}/ns/net"

        wait_for(self._unshared, f"the namespaces of {name}")
        if hub is None:
            self.shell("ip link add eth0 type bridge")
        else:
            hub.shell(f"ip link add name {name} type veth peer name eth0 netns {self._holder.pid}\n"
                      f"ip link set dev {name} master eth0 up")
        self.shell(f"hostname {name}; ip link set lo up\n"
                   f"ip address add {ip}/24 dev eth0; ip link set eth0 up")

    def _unshared(self) -> bool:
        self._holder.check_running()
        return Path(f"/proc/{self._holder.pid}/cmdline").read_bytes().startswith(b"sleep")

    def run(self, command: Command, stdin: str = "", timeout: float = 120) -> str:
        return run([*self.prefix, *command], stdin, timeout)

    def shell(self, script: str) -> str:
        return self.run(["sh", "-e"], stdin=script)

    def spawn(self, name: str, command: Command, env: Mapping[str, str] | None = None) -> Process:
        """Starts a program, which runs until this host closes at the latest."""
        process = Process([*self.prefix, *command], self.logs / f"{self.name}-{name}.log", env)
        self._processes.append(process)
        return process

    def path(self, path: str) -> Path:
        """How this process can reach one of the host's own files."""
        return Path(f"/proc/{self._holder.pid}/root{path}")

    def network(self) -> AbstractContextManager[None]:
        """Sockets that this thread makes inside the block belong to this host, for good."""
        return inside(self.namespace)

    def connect(self, ip: str, port: int, timeout: float = 30) -> socket.socket:
        with self.network():
            return socket.create_connection((ip, port), timeout)

    def close(self) -> None:
        while self._processes:
            self._processes.pop().kill()
