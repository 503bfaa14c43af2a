"""Connections that each balancer cuts in brief trouble, on real apiservers with stacked etcd.

Every contender has several nodes, and all of them meet the same fault at the same time.
"""

import contextlib
import json
import os
import random
import re
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness.wait import wait_for
from lab import Cluster, Node
from lab.client import Client
from lab.stall import StallMeter

from .failover import LONGEST_PERIOD
from .figures import Report, Table, verdict
from .held import Held
from .proxies import ALL_CPUS, TUNED_HAPROXY, Proxy, Site
from .rig import Setup

NODES = 6  # for each contender
KINDS = ("quiet", "busy")
DIRECT = "direct"
PAUSE_SECONDS, FREEZE_SECONDS, RESTART_SECONDS, OVERLOAD_SECONDS = 2.5, 3, 1, 25
SETTLE = 2  # the least seconds from a balancer's start to the fault
AFTERMATH = 6  # seconds after a fault in which a cut still counts
# The longest stall of a direct request that counts as trouble of 3 s. It allows for the meter's
# pause, and for the server to catch up.
BRIEF = 3.25

LISTED = "/api/v1/namespaces/kube-public/configmaps"
LIST_ITEMS, ITEM_BYTES, LISTING_CLIENTS = 1500, 6000, 128


@dataclass(frozen=True)
class Lab:
    cluster: Cluster
    token: str  # an administrator's, since h2load can't present a certificate
    nodes: dict[Proxy | None, list[Node]]  # None is no balancer


@dataclass(frozen=True)
class Round:
    stall: float
    #: By contender and kind, whether each connection was cut.
    cuts: dict[tuple[str, str], list[bool]]


def _pause_apiserver(lab: Lab) -> None:
    process = random.choice(lab.cluster.apiservers).process
    process.freeze()
    time.sleep(PAUSE_SECONDS)
    process.thaw()


def _freeze_follower(lab: Lab) -> None:
    member = random.choice(lab.cluster.etcd.followers())
    member.freeze()
    time.sleep(FREEZE_SECONDS)
    member.thaw()


def _kill_leader(lab: Lab) -> None:
    """It is restarted, since an apiserver that has lost its member for good is rightly left."""
    member = lab.cluster.etcd.leader()
    member.kill()
    time.sleep(RESTART_SECONDS)
    member.restart()
    lab.cluster.etcd.leader()


def _fill(lab: Lab) -> None:
    with contextlib.closing(lab.cluster.apiservers[0].client.connect()) as connection:
        for index in range(LIST_ITEMS):
            connection.request("POST", LISTED, json.dumps({
                "metadata": {"name": f"item{index}"},
                "data": {"text": secrets.token_hex(ITEM_BYTES // 2)}}))
            response = connection.getresponse()
            reply = response.read()
            assert response.status == 201, reply


def _overload(lab: Lab) -> None:
    servers = lab.cluster.apiservers

    def flood(index: int) -> None:
        clients = len(range(index, LISTING_CLIENTS, len(servers)))
        # The windows are those of Go's client.
        output = lab.cluster.hub.run([
            "h2load", "-w22", "-W30", f"--clients={clients}", f"--duration={OVERLOAD_SECONDS}",
            "-H", f"authorization: Bearer {lab.token}",
            f"https://{servers[index].address}{LISTED}"])
        if not re.search(r"status codes: [1-9]\d* 2xx", output):
            raise RuntimeError(f"no list succeeded:\n{output}")

    with ThreadPoolExecutor(len(servers)) as threads:
        list(threads.map(flood, range(len(servers))))


@dataclass(frozen=True)
class Trial:
    title: str
    fault: Callable[[Lab], None]  # returns once it has been undone
    rounds: int
    prepare: Callable[[Lab], None] = lambda _: None


def _trials(rounds: int) -> Iterator[Trial]:
    short, long = max(1, rounds // 7), max(1, rounds // 10)
    yield Trial(f"An apiserver pauses for {PAUSE_SECONDS} s", _pause_apiserver, short)
    yield Trial(f"An etcd follower freezes for {FREEZE_SECONDS} s", _freeze_follower, short)
    yield Trial("The etcd leader is killed", _kill_leader, short)
    yield Trial(f"{LISTING_CLIENTS} clients list for {OVERLOAD_SECONDS} s", _overload, long, _fill)


def _one_to_each(cluster: Cluster, node: Node, balanced: bool) -> list[Held]:
    """A connection from the node to each apiserver, with the node's credentials."""
    context = cluster.pki.client_context(node.name)
    ips = [server.ip for server in cluster.apiservers]
    if not balanced:
        return [Held(Client(node, ip, context)) for ip in ips]
    opened: list[Held] = []

    # The surplus stays open until the end, or least connections could repeat its choice for ever.
    def reached() -> list[Held]:
        opened.extend(Held(Client(node, "127.0.0.1", context)) for _ in ips)
        found = {ip: held for held in opened for ip in ips if held.reaches(ip)}
        return list(found.values()) if len(found) == len(ips) else []

    chosen = wait_for(reached, f"{node.name} to reach every apiserver")
    for held in opened:
        if held not in chosen:
            held.close()
    return chosen


def _name(proxy: Proxy | None) -> str:
    return proxy.name if proxy else DIRECT


def _round(lab: Lab, fault: Callable[[Lab], None]) -> Round:
    """Balancers are fresh, so that none remembers an earlier fault."""
    cluster = lab.cluster
    cluster.heal()
    addresses = [server.address for server in cluster.apiservers]
    held: dict[tuple[str, str], list[Held]] = {
        (_name(proxy), kind): [] for proxy in lab.nodes for kind in KINDS}
    with contextlib.ExitStack() as stack:
        # Starts are spread over a whole period, so the fault meets every phase of the checks.
        began, gap = time.monotonic(), LONGEST_PERIOD / NODES
        for index in range(NODES):
            time.sleep(max(0, began + index * gap - time.monotonic()))
            for proxy, nodes in lab.nodes.items():
                node = nodes[index]
                if proxy:
                    site = Site(cluster.directory / node.name, addresses)
                    with node.network():
                        stack.enter_context(proxy.running(site, pinned=False))
                for kind in KINDS:
                    for each in _one_to_each(cluster, node, proxy is not None):
                        stack.callback(each.close)
                        held[_name(proxy), kind].append(each)
                        if kind == "quiet":
                            each.watch()
                        else:
                            each.keep_asking(node.lease_path)
        time.sleep(SETTLE + random.uniform(0, gap))
        if early := [key for key, group in held.items() if any(each.cut for each in group)]:
            raise RuntimeError(f"connections were cut before the fault: {early}")

        with StallMeter([server.client for server in cluster.apiservers]) as stall:
            fault(lab)
            time.sleep(AFTERMATH)
        cuts = {key: [each.cut for each in group] for key, group in held.items()}
    return Round(stall.longest, cuts)


def _add_node(cluster: Cluster) -> Node:
    node = cluster.add_node()
    (cluster.directory / node.name).mkdir()
    (cluster.directory / node.name / "kubelet.conf").write_text(cluster.pki.kubeconfig(node.name))
    cluster.apiservers[0].client.post(node.lease_path.rpartition("/")[0],
                                      {"metadata": {"name": node.name}})
    return node


@contextlib.contextmanager
def _lab(field: Sequence[Proxy | None]) -> Iterator[Lab]:
    token = secrets.token_hex()
    with contextlib.ExitStack() as stack:
        # No cost is measured here, so every program may use every CPU.
        stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, ALL_CPUS)
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (directory / "tokens.csv").write_text(f"{token},bench,1,system:masters\n")
        cluster = stack.enter_context(Cluster(directory / "cluster", stacked=True,
                                              flags=[f"--token-auth-file={directory}/tokens.csv"]))
        yield Lab(cluster, token,
                  {proxy: [_add_node(cluster) for _ in range(NODES)] for proxy in field})


def _rows(title: str, rounds: Sequence[Round], names: Sequence[str],
          ours: str) -> Iterator[list[str]]:
    """Rounds of brief trouble get rows apart from longer ones, to which no target applies."""
    for brief in True, False:
        group = [each for each in rounds if (each.stall <= BRIEF) == brief]
        stalls = ", ".join(f"{each.stall:.1f}" for each in group)
        for kind in KINDS if group else ():
            cuts = {name: [cut for each in group for cut in each.cuts[name, kind]]
                    for name in names}
            yield [title, stalls, kind, *(f"{sum(cuts[name])} of {len(cuts[name])}"
                                          for name in names),
                   verdict("0", not any(cuts[ours])) if brief and kind == "quiet" else ""]


def run(setup: Setup) -> Report:
    field = [None, TUNED_HAPROXY, *([setup.other] if setup.other else []), setup.apilb]
    names = [_name(proxy) for proxy in field]
    table = Table("cuts", ["Trouble", "Direct stall (s)", "Connections", *names, "Target"])
    with _lab(field) as lab:
        for trial in _trials(setup.rounds):
            print(f"==> {time.strftime('%T')} {trial.title}", file=sys.stderr)
            trial.prepare(lab)
            rounds = [_round(lab, trial.fault) for _ in range(trial.rounds)]
            table.rows.extend(_rows(trial.title, rounds, names, setup.apilb.name))
    return Report(table)
