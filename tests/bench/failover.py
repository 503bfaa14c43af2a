"""How each balancer copes when one of three apiservers fails, and when none really has.

A trial has a process to itself, and its own network namespace, mock apiservers and balancer.
Trials mostly sleep, so many run at once.
"""

import contextlib
import functools
import math
import multiprocessing
import os
import random
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from select import POLLRDHUP, poll

from harness.clients import Stream, client_hello, connect, streams_to, whoami
from harness.cluster import NODE, Apiserver, Cluster
from harness.kubelet import Kubelet
from harness.network import Network, private_network

from .figures import Report, Table, number, verdict
from .proxies import (ALL_CPUS, STOCK_HAPROXY, STOCK_NGINX, TUNED_HAPROXY, TUNED_NGINX, Proxy,
                      Running, Site)
from .rig import Setup

AT_ONCE = 48
START_GAP = 0.3  # between trials, whose first moments are their only busy ones
GIVE_UP, QUIET_GIVE_UP, HALF_FAILURE_GIVE_UP = 6, 10, 20  # seconds after the fault
QUIET_OUTLASTS, QUIET_FREED_BY = 3, 6.5
LONGEST_PERIOD = 10  # of apilb's checks of a server in use
NEW_CLIENTS, NEW_CLIENT_GAP, NEW_CLIENT_PATIENCE = 40, 0.1, 2
UPSET_SECONDS = 8
IDLE_SECONDS = 40
OUTAGE_ONSET = 10  # seconds of an outage that are not counted
FAULTS = ("frozen", "black-holed")


@dataclass(frozen=True)
class Scene:
    network: Network
    cluster: Cluster
    proxy: Running
    streams: list[Stream]

    def strike(self, fault: str) -> None:
        """Fails the server of the first stream."""
        victim, = (each for each in self.cluster.servers if each.address == self.streams[0].server)
        if fault == "frozen":
            victim.freeze()
        else:
            self.network.black_hole(victim.host)


@contextlib.contextmanager
def _scene(proxy: Proxy, clients: int) -> Iterator[Scene]:
    """With so many connections; three have a server each. It begins at a random phase of every
    probe."""
    with private_network() as network, tempfile.TemporaryDirectory() as scratch, \
            contextlib.closing(Cluster()) as cluster:
        site = Site(Path(scratch), [server.address for server in cluster.up(3)])
        (site.directory / "kubelet.conf").write_text(cluster.kubeconfig())
        with proxy.running(site, pinned=False) as running:
            streams = streams_to(*site.servers) if clients == 3 else [
                Stream() for _ in range(clients)]
            time.sleep(random.uniform(1, 5))
            yield Scene(network, cluster, running, streams)


def _freed(fault: str, asking: bool, proxy: Proxy) -> list[float]:
    """Seconds until the client has been cut loose, has dialled again and has had an answer."""
    give_up = GIVE_UP if asking else QUIET_GIVE_UP
    with _scene(proxy, clients=1) as scene:
        start = time.monotonic()
        scene.strike(fault)
        if asking:
            scene.streams[0].socket.sendall(b"a request")
        poller = poll()
        poller.register(scene.streams[0].socket, POLLRDHUP)
        if not poller.poll(give_up * 1000):
            return [math.inf]
        while time.monotonic() < start + give_up:
            with contextlib.suppress(OSError):
                whoami()
                return [time.monotonic() - start]
            time.sleep(NEW_CLIENT_GAP)
    return [math.inf]


def _served(strike: Callable[[Apiserver], None], proxy: Proxy) -> list[float]:
    """Seconds until a client that keeps its connection after an error has a request succeed."""
    with _scene(proxy, clients=0) as scene:
        kubelet = Kubelet(scene.cluster, timeout=HALF_FAILURE_GIVE_UP)
        assert kubelet.renew()
        victim, = (each for each in scene.cluster.servers if each.address == kubelet.server)
        time.sleep(random.uniform(0, LONGEST_PERIOD))
        start = time.monotonic()
        strike(victim)
        while time.monotonic() < start + HALF_FAILURE_GIVE_UP:
            if kubelet.renew():
                return [time.monotonic() - start]
            time.sleep(NEW_CLIENT_GAP)
    return [math.inf]


def _forbid(server: Apiserver) -> None:
    server.rejects = 403


def _err(server: Apiserver) -> None:
    server.failing, server.storage = {"informer-sync"}, 500


def _newcomers(fault: str, proxy: Proxy) -> list[float]:
    """Each new client's wait for a ServerHello. They stay, or least-conn would never move on."""
    hello = client_hello()

    def wait(index: int) -> float:
        time.sleep(max(0, start + index * NEW_CLIENT_GAP - time.monotonic()))
        began = time.monotonic()
        with contextlib.suppress(OSError):
            client = clients.enter_context(connect())
            client.settimeout(NEW_CLIENT_PATIENCE)
            client.sendall(hello)
            if client.recv(1):
                return time.monotonic() - began
        return math.inf

    with _scene(proxy, clients=3) as scene, contextlib.ExitStack() as clients, \
            ThreadPoolExecutor(NEW_CLIENTS) as threads:
        scene.strike(fault)
        start = time.monotonic()
        waits = list(threads.map(wait, range(NEW_CLIENTS)))
    return waits


def _rates(scene: Scene) -> list[float]:
    """Requests and handshakes a second."""
    def counts() -> list[int]:
        servers = scene.cluster.servers
        return [sum(len(each.requests) for each in servers),
                sum(each.handshakes for each in servers)]

    before = counts()
    time.sleep(IDLE_SECONDS)
    return [(late - early) / IDLE_SECONDS for early, late in zip(before, counts())]


def _idle(clients: int, proxy: Proxy) -> list[float]:
    with _scene(proxy, clients) as scene:
        return _rates(scene)


def _without_etcd(proxy: Proxy) -> list[float]:
    with _scene(proxy, clients=3) as scene:
        for server in scene.cluster.servers:
            server.lose_etcd()
        time.sleep(OUTAGE_ONSET)
        return _rates(scene)


def _pause(servers: list[Apiserver], seconds: float) -> None:
    for server in servers:
        server.freeze()
    time.sleep(seconds)
    for server in servers:
        server.thaw()


def _stall_etcd(scene: Scene) -> None:
    for server in scene.cluster.servers:
        server.lose_etcd()
    time.sleep(UPSET_SECONDS)
    for server in scene.cluster.servers:
        server.heal()


def _reject(scene: Scene) -> None:
    scene.cluster.rejected = {NODE, None}
    time.sleep(UPSET_SECONDS)
    scene.cluster.rejected = set()


def _pause_proxy(scene: Scene) -> None:
    os.killpg(scene.proxy.process.pid, signal.SIGSTOP)
    time.sleep(UPSET_SECONDS)
    os.killpg(scene.proxy.process.pid, signal.SIGCONT)


UPSETS: dict[str, Callable[[Scene], None]] = {
    "one server pausing for 1 s": lambda scene: _pause(scene.cluster.servers[:1], 1),
    "an etcd stall": _stall_etcd,
    "401s": _reject,
    "all servers freezing": lambda scene: _pause(scene.cluster.servers, UPSET_SECONDS),
    "the balancer being paused": _pause_proxy,
}


def _closed(upset: str, proxy: Proxy) -> list[float]:
    """For a busy connection to each server, 1 if it was closed."""
    def closed(stream: Stream) -> float:
        try:
            while not trouble.done():
                stream.check()
                time.sleep(0.1)
            time.sleep(2)
            stream.check()
        except OSError:
            return 1
        return 0

    with _scene(proxy, clients=3) as scene, ThreadPoolExecutor(4) as threads:
        trouble = threads.submit(UPSETS[upset], scene)
        results = list(threads.map(closed, scene.streams))
        trouble.result()
        return results


Trials = list[list[float]]


def _seconds(value: float, give_up: int) -> str:
    return f"{number(value)} s" if value < math.inf else f"over {give_up} s"


def _median(trials: Trials) -> float:
    return statistics.median(trial[0] for trial in trials)


def _mean(trials: Trials, index: int) -> float:
    return statistics.mean(trial[index] for trial in trials)


def _share(trials: Trials) -> str:
    return f"{sum(sum(trial) for trial in trials):.0f} of {sum(len(trial) for trial in trials)}"


def _times(trials: Trials, give_up: int = GIVE_UP) -> str:
    least, most = min(trials)[0], max(trials)[0]
    bounds = f" ({number(least)}-{number(most)})" if most < math.inf else ""
    return _seconds(_median(trials), give_up) + bounds


def _failures(trials: Trials) -> str:
    counts = [trial.count(math.inf) for trial in trials]
    return f"{statistics.median_low(counts)} ({min(counts)}-{max(counts)})"


def _longest_wait(trials: Trials) -> float:
    return max(wait for trial in trials for wait in trial)


def _wait_text(trials: Trials) -> str:
    return _seconds(_longest_wait(trials), NEW_CLIENT_PATIENCE)


@dataclass(frozen=True)
class Row:
    title: str
    trial: Callable[[Proxy], list[float]]  # rows with the same one share its results
    trials: int
    show: Callable[[Trials], str]
    target: str
    met: Callable[[Trials, Trials], bool]  # given apilb's trials and tuned HAProxy's


def _rate_rows(title: str, trial: Callable[[Proxy], list[float]], count: int,
               most_requests: float, most_handshakes: float) -> Iterator[Row]:
    """Requests are judged to the two decimals that are shown."""
    yield Row(f"{title}: requests a second", trial, count, lambda trials: number(_mean(trials, 0)),
              f"{most_requests:g}", lambda ours, _: round(_mean(ours, 0), 2) <= most_requests)
    yield Row(f"{title}: handshakes a second", trial, count,
              lambda trials: number(_mean(trials, 1)),
              f"{most_handshakes:g}", lambda ours, _: _mean(ours, 1) <= most_handshakes)


def _rows(rounds: int) -> Iterator[Row]:
    """The longest trials come first."""
    many, few = max(2, rounds // 2), max(1, rounds // 7)
    yield from _rate_rows("Idle", functools.partial(_idle, 1), few, 0.82, 0)
    yield from _rate_rows("Idle with three clients", functools.partial(_idle, 3), few, 1.57, 0)
    yield from _rate_rows("No etcd, with three clients", _without_etcd, few, 2, 0.1)
    times = functools.partial(_times, give_up=HALF_FAILURE_GIVE_UP)
    for title, strike in ("forbids the node", _forbid), ("requests hang", Apiserver.hang_storage):
        yield Row(f"Ready, but {title}: served elsewhere", functools.partial(_served, strike),
                  many, times, "always 18 s", lambda ours, _: max(ours)[0] <= 18)
    unready: dict[str, Callable[[Apiserver], None]] = {
        "Lost etcd: a waiting request is": Apiserver.lose_etcd,
        "Another check fails, and requests get 500:": _err}
    for title, strike in unready.items():
        yield Row(f"{title} served elsewhere", functools.partial(_served, strike), rounds, times,
                  "tuned HAProxy's, and always 6 s",
                  lambda ours, theirs: _median(ours) <= _median(theirs) and max(ours)[0] <= 6)
    for upset in UPSETS:
        yield Row(f"Connections closed by {upset}", functools.partial(_closed, upset), few,
                  _share, "0", lambda ours, _: not any(any(trial) for trial in ours))
    for fault in FAULTS:
        prefix = fault.capitalize()
        yield Row(f"{prefix}: a waiting request is served elsewhere",
                  functools.partial(_freed, fault, True), many, _times, "0.6 × tuned HAProxy",
                  lambda ours, theirs: _median(ours) <= 0.6 * _median(theirs))
        yield Row(f"{prefix}: a quiet watch is served elsewhere",
                  functools.partial(_freed, fault, False), many,
                  functools.partial(_times, give_up=QUIET_GIVE_UP),
                  f"always {QUIET_OUTLASTS} to {QUIET_FREED_BY} s",
                  lambda ours, _: all(QUIET_OUTLASTS < each <= QUIET_FREED_BY for each, in ours))
        newcomers = functools.partial(_newcomers, fault)
        yield Row(f"{prefix}: new connections that fail, of {NEW_CLIENTS}", newcomers, many,
                  _failures, "0", lambda ours, _: _longest_wait(ours) < math.inf)
        yield Row(f"{prefix}: their longest wait", newcomers, many, _wait_text, "0.5 s",
                  lambda ours, _: _longest_wait(ours) <= 0.5)


def _prepare_worker() -> None:
    os.sched_setaffinity(0, ALL_CPUS)
    os.setsid()  # the scheduler shares CPU among sessions, and a starved mock looks dead


def run(setup: Setup) -> Report:
    field = [STOCK_NGINX, TUNED_NGINX, STOCK_HAPROXY, TUNED_HAPROXY, setup.apilb]
    rows = list(_rows(setup.rounds))
    table = Table("failover", ["Measure", *(proxy.name for proxy in field), "Target"])
    pool = ProcessPoolExecutor(AT_ONCE, multiprocessing.get_context("fork"), _prepare_worker)
    try:
        pending: dict[tuple[object, Proxy], list[Future[list[float]]]] = {}
        for trial, count in {row.trial: row.trials for row in rows}.items():
            for proxy in field * count:
                # Trials that queued for a worker would start in a burst, and starve each other.
                while sum(not each.done() for kind in pending.values() for each in kind) >= AT_ONCE:
                    time.sleep(START_GAP)
                pending.setdefault((trial, proxy), []).append(pool.submit(trial, proxy))
                time.sleep(START_GAP)
        for row in rows:
            found = {proxy: [each.result() for each in pending[row.trial, proxy]]
                     for proxy in field}
            met = row.met(found[setup.apilb], found[TUNED_HAPROXY])
            table.rows.append([row.title, *map(row.show, found.values()), verdict(row.target, met)])
    finally:
        pool.shutdown(cancel_futures=True)
    return Report(table)
