"""A server that runs but can't do the node's work loses its connections, and status says why."""

import re
import time

import pytest

from harness.clients import Repeating, Stream, streams_to, was_reset
from harness.cluster import SLICES
from harness.kubelet import failed_dials
from harness.wait import wait_equal, wait_for

from .support import LEAVE_SECONDS, closed, home, settled_kubelet, start, wait_served

# How many servers there are, how many of them fail, and apilb's keys.
ARRANGEMENTS = {
    "one-of-three": (3, 1, {}),
    "one-of-two": (2, 1, {}),
    "two-of-three": (3, 2, {}),
    "sticky": (3, 1, {"policy": "sticky"}),
    "preferred": (3, 1, {"prefer": "192.0.2.12"}),
    "no-discovery": (3, 1, {"discovery": "off"}),
    "watching": (3, 1, {}),
}

# Each leaves /readyz at 200. The pattern is what the reason must say.
REQUEST_FAULTS = {
    "401": (lambda server: setattr(server, "rejects", 401), "401"),
    "403": (lambda server: setattr(server, "rejects", 403), "403"),
    "500": (lambda server: setattr(server, "storage", 500), "500"),
    "503": (lambda server: setattr(server, "storage", 503), "503"),
    "504": (lambda server: setattr(server, "storage", 504), "504"),
    "hang": (lambda server: server.hang_storage(), "no answer"),
}


def arrange(cluster, apilb, name):
    """Returns a served client, and the servers that are to fail, its own first."""
    count, failing, keys = ARRANGEMENTS[name]
    if name == "watching":
        cluster.allowed.add(SLICES)
    start(apilb, cluster.up(count), **keys)
    kubelet, own = settled_kubelet(cluster)
    return kubelet, sorted(cluster.servers, key=lambda server: server is not own)[:failing]


def assert_blamed(apilb, server, fault, reason):
    wait_equal(lambda: apilb.server(server)["fault"], fault)
    entry = apilb.server(server)
    assert (entry["state"], entry["usable"]) == ("unready", False)
    assert re.search(reason, entry["reason"])
    assert apilb.metric("apilb_server_fault", server=server, fault=fault) == 1
    assert apilb.metric("apilb_server_fault", server=server) == 1


@pytest.mark.parametrize("arrangement", ["one-of-three", "one-of-two", "two-of-three", "sticky",
                                         "preferred"])
def test_server_that_lost_etcd_is_left(cluster, apilb, arrangement):
    kubelet, bad = arrange(cluster, apilb, arrangement)
    for server in bad:
        server.lose_etcd()
    wait_served(kubelet)
    assert_blamed(apilb, bad[0], "readyz", "etcd|no answer")
    assert closed(apilb, reason="failing") >= 1
    assert failed_dials(cluster, timeout=5) <= 1


def test_server_that_answers_both_checks_with_500_is_left(cluster, apilb):
    kubelet, (bad,) = arrange(cluster, apilb, "one-of-three")
    bad.failing, bad.storage = {"informer-sync"}, 500
    wait_served(kubelet)
    assert_blamed(apilb, bad, "readyz", "informer-sync")
    assert closed(apilb, reason="failing") == 1


@pytest.mark.parametrize("checks", ["informer-sync", "poststarthook/rbac/bootstrap-roles",
                                    "etcd shutdown"])
def test_quiet_watch_is_drained_from_a_failed_check_and_others_stay(cluster, apilb, checks):
    servers = cluster.up(3)
    start(apilb, servers, drain_timeout="3s")
    watch, *innocent = streams_to(*servers)
    servers[0].failing = set(checks.split())
    wait_for(lambda: not watch.is_open, "the watch to be closed", LEAVE_SECONDS)
    assert was_reset(watch.socket)
    assert_blamed(apilb, servers[0], "readyz", re.split("[ /]", checks)[0])
    for stream in innocent:
        stream.check()
    assert closed(apilb) == closed(apilb, reason="drained") == 1


@pytest.mark.parametrize("credentials", [True, False], ids=["no-discovery", "no-credentials"])
def test_lost_etcd_is_left_though_a_cached_readyz_passes_at_first(cluster, apilb, credentials):
    if not credentials:
        apilb.kubeconfig.unlink()
    kubelet, (bad,) = arrange(cluster, apilb, "no-discovery")
    bad.lose_etcd(rate_limited=True)
    wait_served(kubelet)


@pytest.mark.parametrize("fault, arrangement", [
    ("401", "one-of-three"), ("403", "one-of-three"), ("hang", "one-of-three"),
    ("500", "one-of-two"), ("503", "two-of-three"), ("hang", "two-of-three"), ("504", "sticky"),
    ("403", "preferred"), ("500", "no-discovery"), ("403", "watching")])
def test_ready_server_that_fails_the_nodes_requests_is_left(cluster, apilb, fault, arrangement):
    strike, reason = REQUEST_FAULTS[fault]
    kubelet, bad = arrange(cluster, apilb, arrangement)
    for server in bad:
        strike(server)
    wait_served(kubelet)
    assert_blamed(apilb, bad[0], "requests", reason)
    assert closed(apilb, reason="failing") >= 1
    assert failed_dials(cluster, timeout=5) <= 1


@pytest.mark.parametrize("fault", ["403", "hang"])
def test_status_and_doctor_name_a_server_that_fails_requests_from_the_start(cluster, apilb, fault):
    strike, reason = REQUEST_FAULTS[fault]
    servers = cluster.up(3)
    bad = home(cluster, apilb)
    strike(bad)
    start(apilb, servers, state=None)
    assert_blamed(apilb, bad, "requests", reason)
    assert failed_dials(cluster, timeout=5) == 0
    assert re.search(rf"{bad} +unready .*{reason}", apilb.run("status").stdout)
    doctor = apilb.run("doctor", *apilb.own_files())
    assert re.search(rf"^(fault|warning) .*{bad}.*{reason}", doctor.stdout, re.MULTILINE)


@pytest.mark.parametrize("fault", ["etcd", "403"])
def test_server_is_used_again_once_it_is_mended(cluster, apilb, fault):
    kubelet, (bad,) = arrange(cluster, apilb, "preferred")
    bad.lose_etcd() if fault == "etcd" else REQUEST_FAULTS[fault][0](bad)
    wait_served(kubelet)
    bad.heal()
    wait_equal(lambda: Stream().server, bad.address, timeout=90)
    assert (apilb.server(bad)["state"], apilb.server(bad)["fault"]) == ("ready", None)
    assert apilb.metric("apilb_server_fault", server=bad) == 0
    assert kubelet.is_open


@pytest.mark.parametrize("waiting", [True, False], ids=["request-waiting", "all-quiet"])
def test_server_whose_handlers_hang_is_left_though_a_watch_ticks(cluster, apilb, waiting):
    kubelet, (bad,) = arrange(cluster, apilb, "preferred")
    watch = Stream(path="/tick")
    assert watch.server == bad.address
    assert watch.socket.recv(1)
    bad.hang_handlers()
    if not waiting:
        wait_for(lambda: not kubelet.is_open, "the quiet client to be freed", LEAVE_SECONDS)
    wait_served(kubelet)
    assert was_reset(watch.socket)
    assert not apilb.server(bad)["usable"]


def test_flow_that_is_sent_on_but_never_acknowledged_is_closed_as_lost(network, cluster, apilb):
    start(apilb, cluster.up(3))
    watch = Stream(path="/tick")
    request, = cluster.asked("/tick")
    innocent, = streams_to(watch.server)
    # Small packets still pass, so the server goes on sending. The one after the gap puts a SACK on
    # all that it sends, which the kernel counts as a fresh acknowledgement.
    network.drop(f"ip daddr {request.server.host} tcp sport {request.peer[1]} meta length > 200")
    watch.socket.sendall(bytes(1000))
    time.sleep(0.1)
    watch.socket.sendall(bytes(1))
    with Repeating(innocent.check, pause=0.5):
        assert watch.socket.recv(1) and watch.socket.recv(1)
        wait_for(lambda: not watch.is_open, "the flow to be closed", timeout=60)
    assert closed(apilb) == closed(apilb, reason="lost") == 1
