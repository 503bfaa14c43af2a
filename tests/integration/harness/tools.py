"""Real third-party servers, each for the length of a `with` block."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Iterator, Sequence

from harness.network import with_files
from harness.pki import replace_file
from harness.wait import wait_for


@contextlib.contextmanager
def _running(command: Sequence[str], log: Path) -> Iterator["subprocess.Popen[bytes]"]:
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def _find(program: str) -> str:
    path = shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin")
    assert path, f"{program} is not installed"
    return path


class Dns:
    """dnsmasq, serving names with a TTL of 5 s. A command run under `prefix` asks it."""

    HOST = "127.0.0.53"

    def __init__(self, directory: Path) -> None:
        self.resolv_conf = replace_file(directory / "resolv.conf", f"nameserver {self.HOST}\n")
        self.hosts = replace_file(directory / "hosts", "127.0.0.1 localhost\n")
        self.prefix = with_files({"/etc/resolv.conf": self.resolv_conf, "/etc/hosts": self.hosts})
        self._records = replace_file(directory / "records", "")
        self._log = directory / "dnsmasq.log"
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "Dns":
        self._process = self._stack.enter_context(_running([
            _find("dnsmasq"), "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts",
            f"--addn-hosts={self._records}", "--local-ttl=5", "--local=/#/", "--log-queries",
            "--log-facility=-", f"--listen-address={self.HOST}", "--bind-interfaces"], self._log))
        wait_for(self._loads, "dnsmasq to start")
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _loads(self) -> int:
        return self._log.read_text().count(f"read {self._records}")

    def publish(self, name: str, *hosts: str) -> None:
        """Replaces every record."""
        before = self._loads()
        replace_file(self._records, "".join(f"{host} {name}\n" for host in hosts))
        self._process.send_signal(signal.SIGHUP)
        wait_for(lambda: self._loads() > before, "dnsmasq to reload")

    def hang(self) -> None:
        self._process.send_signal(signal.SIGSTOP)

    def queries(self, kind: str = "A") -> int:
        return self._log.read_text().count(f"query[{kind}]")


PROXY = "127.0.0.1:3128"
PROXY_SOURCE = "192.0.2.2"  # where servers see the proxy's connections come from


@contextlib.contextmanager
def tinyproxy(directory: Path, user: str, password: str, hosts: str = "") -> Iterator[None]:
    """An HTTP CONNECT proxy on PROXY. `hosts` is an /etc/hosts that only it sees."""
    config = replace_file(directory / "tinyproxy.conf", (
        f"Listen 127.0.0.1\nPort 3128\nBind {PROXY_SOURCE}\nBasicAuth {user} {password}\n"
        "MaxClients 200\nTimeout 600\nLogLevel Info\n"))
    prefix = with_files({"/etc/hosts": replace_file(directory / "tinyproxy.hosts", hosts)})
    log = directory / "tinyproxy.log"
    with _running([*prefix, _find("tinyproxy"), "-d", "-c", str(config)], log):
        wait_for(lambda: "Accepting connections" in log.read_text(), "tinyproxy to start")
        yield


@contextlib.contextmanager
def squid(directory: Path, hosts: str, allowed: str = "") -> Iterator[None]:
    """squid on PROXY, with its own hosts file. With `allowed`, it refuses all but that name."""
    with tempfile.TemporaryDirectory() as readable:  # squid gives up root
        os.chmod(readable, 0o755)
        rule = f"acl cluster dstdomain -n {allowed}" if allowed else "acl cluster port 6443"
        config = replace_file(Path(readable, "squid.conf"), "\n".join([
            f"http_port {PROXY}", rule, "http_access allow CONNECT cluster", "http_access deny all",
            f"hosts_file {replace_file(Path(readable, 'hosts'), hosts)}", "cache deny all",
            "dns_nameservers 127.0.0.1", "visible_hostname proxy", "pid_filename none",
            "access_log none", "cache_log /dev/null", "pinger_enable off", "netdb_filename none",
            "max_filedescriptors 1024", ""]))
        log = directory / "squid.log"
        # Its shared memory has fixed names, so each squid needs a /dev/shm of its own.
        private = ["unshare", "--mount", "sh", "-c",
                   'mount -t tmpfs tmpfs /dev/shm && exec "$@"', "sh"]
        with _running([*private, _find("squid"), "-N", "-d1", "-f", str(config)], log):
            wait_for(lambda: "Accepting HTTP" in log.read_text(), "squid to start")
            yield


@contextlib.contextmanager
def prometheus(directory: Path, configuration: str) -> Iterator[str]:
    """Gives its address. It may not answer yet."""
    address = "127.0.0.1:9090"
    file = replace_file(directory / "prometheus.yaml", configuration)
    with _running([_find("prometheus"), f"--config.file={file}", f"--web.listen-address={address}",
                   f"--storage.tsdb.path={directory / 'data'}"], directory / "prometheus.log"):
        yield address
