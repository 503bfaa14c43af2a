"""Byte-verified traffic under seeded random faults: python3 -m trust.soak DURATION SEED

The first third has restarts and crashes among its faults. The rest is one process, which is
brought to rest four times to compare its memory and descriptors. The seed fixes the sequence of
faults in each stretch; how they fall among the connections is up to the scheduler.
"""

import contextlib
import random
import resource
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Callable, Iterator

from harness.cluster import NODE, SLICES, Apiserver, Cluster
from harness.network import Network, private_network
from harness.pki import replace_file
from harness.tools import Dns
from harness.wait import wait_equal, wait_for
from trust import usage
from trust.store import Supervised
from trust.traffic import PLAIN_LISTEN, PLAIN_PORT, Outage, PlainEcho, Traffic

SERVERS = 5
NAME = "api.example.com"
MEMORY_SLACK_KIB = 1024
# Each pool may keep a second connection to each server, and a name may be being resolved.
DESCRIPTOR_SLACK = 2 * SERVERS + 2
# The mock servers share one interpreter, and on a busy machine can all be silent for the default.
CONNECT_TIMEOUT = "25s"

# Runs up to its `yield` to begin, and on from there to be mended.
Fault = Callable[[Apiserver], Iterator[None]]


class Soak:
    def __init__(self, network: Network, cluster: Cluster, dns: Dns, apilb: Supervised,
                 seed: int) -> None:
        self.network, self.cluster, self.dns, self.apilb = network, cluster, dns, apilb
        self.seeds = self.random = random.Random(seed)
        self.traffic = Traffic(seed)
        self.events: Counter[str] = Counter()
        self.servers = cluster.up(SERVERS)
        self.plain = {server: PlainEcho(server.host, PLAIN_PORT) for server in self.servers}
        self.listed = list(self.servers)
        self.faulty: dict[Apiserver, tuple[Iterator[None], Outage]] = {}
        self.server_file = apilb.directory / "servers"

    def start(self) -> None:
        for name in ("tcp_rmem", "tcp_wmem"):  # so that a modest burst fills the path
            self.network.sysctl(f"ipv4.{name}", "4096 65536 131072")
        for plain in self.plain.values():
            plain.start()
        self.dns.publish(NAME, self.servers[0].host)
        self.apilb.kubeconfig.write_text(self.cluster.kubeconfig())
        self.apilb.prefix = self.dns.prefix
        self.apilb.start(
            server=NAME, server_file=replace_file(self.server_file, f"{self.servers[1]}\n"),
            standby_interval="2s", discovery_interval="1s", drain_timeout="2s",
            connect_timeout=CONNECT_TIMEOUT,
            pools=[{"name": "plain", "listen": PLAIN_LISTEN, "port": PLAIN_PORT,
                    "probe": "https://:6443/readyz", "standby_interval": "2s",
                    "connect_timeout": CONNECT_TIMEOUT}])

    def kill(self, server: Apiserver) -> Iterator[None]:
        for each in (server, self.plain[server]):
            each.kill()
        yield
        for each in (server, self.plain[server]):
            each.start()

    def freeze(self, server: Apiserver) -> Iterator[None]:
        for each in (server, self.plain[server]):
            each.freeze()
        yield
        for each in (server, self.plain[server]):
            each.thaw()

    def black_hole(self, server: Apiserver) -> Iterator[None]:
        handle = self.network.black_hole(server.host)
        yield
        self.network.mend(handle)

    def shutdown(self, server: Apiserver) -> Iterator[None]:
        server.failing = {"shutdown"}
        yield
        server.heal()

    def failed_check(self, server: Apiserver) -> Iterator[None]:
        server.failing = {"informer-sync"}
        yield
        server.heal()

    def lost_etcd(self, server: Apiserver) -> Iterator[None]:
        server.lose_etcd()
        yield
        server.heal()

    def rejected_node(self, server: Apiserver) -> Iterator[None]:
        server.rejects = self.random.choice([401, 403, 500])
        yield
        server.heal()

    def hung_storage(self, server: Apiserver) -> Iterator[None]:
        server.hang_storage()
        yield
        server.heal()

    def bad_certificate(self, server: Apiserver) -> Iterator[None]:
        server.reissue(days=-1) if self.random.random() < 0.5 else server.reissue(["kubernetes"])
        yield
        server.reissue()

    def slowness(self, server: Apiserver) -> Iterator[None]:
        server.latency = 0.8
        yield
        server.heal()

    def keeper(self) -> Apiserver:
        """A server for the next step to spare, once apilb knows that it is usable."""
        server = self.random.choice([each for each in self.listed if each not in self.faulty])

        def known() -> bool:
            entry = self.apilb.server(server)
            return bool(entry.get("usable") and "cluster" in entry["sources"])

        wait_for(known, f"{server} to be listed and usable")
        return server

    def break_server(self) -> None:
        keeper = self.keeper()
        sound = [each for each in self.servers if each not in self.faulty and each is not keeper]
        harmless: list[Fault] = [self.bad_certificate, self.slowness]  # to open connections
        faults = [*[self.kill, self.freeze, self.black_hole] * 2, self.shutdown, self.failed_check,
                  self.lost_etcd, self.rejected_node, self.hung_storage, *harmless]
        if sound:
            server, fault = self.random.choice(sound), self.random.choice(faults)
            self.note(fault.__name__, server)
            self.faulty[server] = course, outage = fault(server), Outage(server.host)
            with self.traffic.between_openings():
                if fault not in harmless:
                    self.traffic.outages.append(outage)
                next(course)

    def mend(self, server: Apiserver) -> None:
        self.note("mend", server)
        course, outage = self.faulty.pop(server)
        next(course, None)
        outage.end()

    def some(self) -> list[Apiserver]:
        return self.random.sample(self.servers, self.random.randint(1, SERVERS))

    def change_lists(self) -> None:
        self.listed = list(dict.fromkeys([self.keeper(), *self.some()]))
        self.note("list_change", self.listed)
        self.cluster.advertise(*self.listed)
        replace_file(self.server_file, "".join(f"{server}\n" for server in self.some()))
        self.dns.publish(NAME, *(server.host for server in self.some()))

    def change_access(self) -> None:
        """New credentials, which alternate between those that may watch and those that may not."""
        self.note("new_credentials")
        self.cluster.allowed ^= {SLICES}
        self.cluster.node = self.cluster.ca.issue(NODE)
        replace_file(self.apilb.kubeconfig, self.cluster.kubeconfig())
        self.cluster.end_watches()

    def reload(self) -> None:
        policy = self.random.choice(["least-conn", "round-robin", "random", "sticky", "broken"])
        self.note("reload", policy)
        prefer = [server.host for server in self.some()[3:]] or None
        assert self.apilb.reload(policy=policy, prefer=prefer) == (policy != "broken")

    def restart(self) -> None:
        self.note("restart")
        self.apilb.restart()

    def crash(self) -> None:
        self.keeper()
        self.note("crash")
        outage = Outage(None)
        with self.traffic.between_openings():
            self.traffic.outages.append(outage)
            self.apilb.kill()
        outage.end()
        self.apilb.start()

    def note(self, event: str, detail: object = "") -> None:
        self.events[event] += 1
        with (self.apilb.directory / "events").open("a") as file:
            print(time.strftime("%T"), event, detail, file=file)

    def check(self) -> None:
        assert not self.traffic.failures, "\n".join(self.traffic.failures)

    def stretch(self, seconds: float, *further: Callable[[], None]) -> None:
        """Steps are dealt like cards, and the first deck is played out however long it takes."""
        kinds = [*[self.break_server] * 4, self.change_lists, self.change_access, self.reload,
                 *further]
        self.random = random.Random(self.seeds.random())
        deck = self.random.sample(kinds, len(kinds))
        end, steps = time.monotonic() + seconds, 0
        with self.traffic.running():
            try:
                while steps < len(kinds) or time.monotonic() < end:
                    steps += 1
                    time.sleep(self.random.uniform(0.2, 1.5))
                    self.check()
                    for server in [each for each in self.faulty if self.random.random() < 0.25]:
                        self.mend(server)
                    deck = deck or self.random.sample(kinds, len(kinds))
                    deck.pop()()
            finally:
                for server in list(self.faulty):
                    self.mend(server)
        self.check()

    def rest(self) -> tuple[int, int]:
        """With no fault and no client, returns its KiB and its descriptors but for pooled pipes."""
        apilb = self.apilb
        self.listed = list(self.servers)
        self.cluster.advertise(*self.listed)
        apilb.wait_listed("cluster", *self.listed)
        apilb.wait_state("ready", *self.listed)
        apilb.wait_state("ready", *self.plain.values(), pool="plain")
        wait_equal(lambda: apilb.metric("apilb_server_connections"), 0)
        for server in self.servers:
            server.requests.clear()
        kept = [each for each in usage.descriptors(apilb.pid) if not each.startswith("pipe:")]
        return usage.memory_kib(apilb.pid), len(kept)

    def run(self, seconds: float) -> None:
        self.start()
        most_descriptors = self.rest()[1] + DESCRIPTOR_SLACK
        self.stretch(seconds / 3, self.restart, self.restart, self.restart, self.crash)
        samples = []
        for _ in range(4):
            self.stretch(seconds / 6)
            samples.append(self.rest())
            print("at rest: {} KiB, {} descriptors".format(*samples[-1]), flush=True)
        for name, count in sorted(self.events.items()) + sorted(self.traffic.counts.items()):
            print(f"{count:>14,}  {name.replace('_', ' ')}")
        assert self.apilb.log_lines("took over"), "no restart had a connection to hand over"
        (first_kib, _), (last_kib, last_descriptors) = samples[0], samples[-1]
        assert last_descriptors <= most_descriptors, "descriptors leak"
        if not usage.is_sanitized(self.apilb.pid):  # which looks for leaks itself, at the exit
            assert last_kib <= first_kib + MEMORY_SLACK_KIB, "memory grows"


def run(directory: Path, seconds: float, seed: int) -> None:
    print(f"seed {seed}; apilb's log and the events are in {directory}", flush=True)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as stack:
        network = stack.enter_context(private_network())
        cluster = stack.enter_context(contextlib.closing(Cluster()))
        dns = stack.enter_context(Dns(directory / "dns"))
        apilb = stack.enter_context(contextlib.closing(Supervised(directory)))
        soak = Soak(network, cluster, dns, apilb, seed)
        for plain in soak.plain.values():
            stack.callback(plain.kill)
        stack.callback(apilb.stop)
        soak.run(seconds)
    print("passed: no wrong byte, no failed new connection, no growth")


if __name__ == "__main__":
    run(Path(tempfile.mkdtemp(prefix="apilb-soak-")), float(sys.argv[1]), int(sys.argv[2]))
