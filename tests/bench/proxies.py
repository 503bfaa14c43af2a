"""The contenders: how each is configured, started and accounted for."""

import contextlib
import grp
import os
import pwd
import re
import select
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.clients import LISTEN, connect
from harness.daemon import Apilb
from harness.wait import wait_for
from lab import Process

# The proxy has the last CPU to itself. Clients, servers and this program share the first.
ALL_CPUS = os.sched_getaffinity(0)
LOAD_CPU, PROXY_CPU = min(ALL_CPUS), max(ALL_CPUS)


@dataclass(frozen=True)
class Site:
    """What a proxy is put in front of. `directory` holds its files, and a node's kubelet.conf."""

    directory: Path
    servers: Sequence[str]
    connections: int = 100


@dataclass(frozen=True)
class Running:
    process: Process

    def _workers(self) -> list[int]:
        pid = self.process.pid
        return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))

    def _files(self, pattern: str) -> list[str]:
        return [file.read_text() for pid in (self.process.pid, *self._workers())
                for file in Path(f"/proc/{pid}").glob(pattern)]

    def end(self) -> None:
        """Waits for its workers too, since they hold the port."""
        workers = [os.pidfd_open(pid) for pid in self._workers()] if self.process.running else []
        self.process.kill()
        for worker in workers:
            select.select([worker], [], [])
            os.close(worker)

    def _sum(self, pattern: str, field: str) -> int:
        return sum(int(line.split()[1]) for text in self._files(pattern)
                   for line in text.splitlines() if line.startswith(f"{field}:"))

    def cpu_microseconds(self) -> float:
        """With that of children that have ended, which the kernel gives in clock ticks."""
        ticks = sum(int(count) for text in self._files("stat")
                    for count in text.rpartition(")")[2].split()[13:15])
        running = sum(int(text.split()[0]) for text in self._files("task/*/schedstat"))
        return running / 1000 + ticks * 1e6 / os.sysconf("SC_CLK_TCK")

    def wakeups(self) -> int:
        return self._sum("task/*/status", "voluntary_ctxt_switches")

    def resident_bytes(self) -> int:
        """Over its processes, with a page that they share counted once."""
        shared = [sum(map(int, re.findall(r"^Shared_\w+: +(\d+)", text, re.MULTILINE)))
                  for text in self._files("smaps_rollup")]
        return 1024 * (self._sum("smaps_rollup", "Rss") - sum(shared) + max(shared))

    def proportional_bytes(self) -> int:
        return 1024 * self._sum("smaps_rollup", "Pss")


@dataclass(frozen=True)
class Proxy:
    """It listens on 127.0.0.1:6443 of the caller's network namespace."""

    name: str

    def command(self, site: Site) -> list[str]:
        raise NotImplementedError

    def is_ready(self, site: Site) -> bool:
        connect().close()
        return True

    @contextlib.contextmanager
    def spawned(self, command: Sequence[str], site: Site, pinned: bool = True) -> Iterator[Running]:
        pin = ["taskset", "--cpu-list", str(PROXY_CPU)] if pinned else []
        log = site.directory / "proxy.log"
        log.write_text("")
        process = Process([*pin, *command], log)
        try:
            yield Running(process)
            process.check_running()
        except Exception as error:
            raise RuntimeError(f"{self.name}: {error}\n{process.output()[-2000:]}") from error
        finally:
            Running(process).end()

    @contextlib.contextmanager
    def running(self, site: Site, pinned: bool = True) -> Iterator[Running]:
        """A fresh process, once it is ready."""
        def ready() -> bool:
            running.process.check_running()
            with contextlib.suppress(ConnectionError):
                return self.is_ready(site)
            return False

        with self.spawned(self.command(site), site, pinned) as running:
            wait_for(ready, "it to be ready")
            yield running


@dataclass(frozen=True)
class Ours(Proxy):
    """Every key but the servers and the paths has its default."""

    binary: str

    def command(self, site: Site) -> list[str]:
        files = Apilb(site.directory)
        files.saved_list.unlink(missing_ok=True)
        return [self.binary, *files.own_files(), "--server", ",".join(site.servers)]

    def is_ready(self, site: Site) -> bool:
        servers = Apilb(site.directory).servers().values()
        return len(servers) == len(site.servers) and all(
            server["state"] == "ready" and "cluster" in server["sources"] for server in servers)


@dataclass(frozen=True)
class Haproxy(Proxy):
    tuning: str = ""
    options: str = ""
    balance: str = "leastconn"

    def command(self, site: Site) -> list[str]:
        lines = [
            "global", "nbthread 1", f"maxconn {site.connections}", *self.tuning.split("; "),
            "defaults", "mode tcp", "timeout connect 5s", "timeout client 1h", "timeout server 1h",
            "listen apiserver", f"bind {LISTEN}", f"balance {self.balance}",
            *self.options.split("; "),
            *(f"server s{index} {server}" for index, server in enumerate(site.servers)), ""]
        config = site.directory / "haproxy.cfg"
        config.write_text("\n".join(lines))
        return ["haproxy", "-db", "-f", str(config)]


@dataclass(frozen=True)
class Nginx(Proxy):
    options: str = ""

    def command(self, site: Site) -> list[str]:
        config = site.directory / "nginx.conf"
        config.write_text(f"""
            load_module /usr/lib/nginx/modules/ngx_stream_module.so;
            daemon off;
            user nobody {grp.getgrgid(pwd.getpwnam("nobody").pw_gid).gr_name};
            pid {site.directory}/nginx.pid;
            worker_processes 1;
            events {{ worker_connections {2 * site.connections}; }}
            stream {{
                upstream apiserver {{
                    least_conn;
                    {"".join(f"server {server}; " for server in site.servers)}
                }}
                server {{ listen {LISTEN} backlog=4096; proxy_pass apiserver; {self.options} }}
            }}""")
        return ["nginx", "-e", "stderr", "-p", str(site.directory), "-c", str(config)]


# Tuned for cost alone, so with no health checks. Each kind of work picks the best of each list.
SMART = "option tcp-smart-connect"
SPLICE = f"{SMART}; option splice-request; option splice-response"
HAPROXY_TUNINGS = [
    Haproxy("16k", options=SMART),
    Haproxy("256k", "tune.bufsize 262144", SMART),
    Haproxy("splice", "tune.pipesize 1048576", SPLICE),
    Haproxy("splice-auto", "tune.pipesize 1048576; tune.bufsize 65536",
            f"{SMART}; option splice-auto"),
]
NGINX_TUNINGS = [Nginx("16k"), Nginx("256k", "proxy_buffer_size 256k;")]

# Set up for a node. The stock timings are those of Kubespray's local balancers.
CHECKS = "option httpchk GET /readyz; option redispatch; " \
    "default-server check check-ssl verify none rise 2 fall 2"
STOCK_HAPROXY = Haproxy("stock HAProxy", options=f"{CHECKS} inter 15s", balance="roundrobin")
TUNED_HAPROXY = Haproxy("tuned HAProxy", balance="roundrobin",
                        options=f"{CHECKS} inter 1s on-marked-down shutdown-sessions")
STOCK_NGINX = Nginx("stock nginx", "proxy_connect_timeout 1s;")
TUNED_NGINX = Nginx("tuned nginx", "proxy_connect_timeout 250ms; proxy_socket_keepalive on;")
