"""A real kubelet while the control plane fails. Each test begins with it on the first apiserver."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.clients import Repeating
from harness.wait import holds, wait_equal, wait_for
from lab.host import kubernetes_minor

from .support import LEASE_SECONDS, Watch, addresses, closed_by, wait_renewals

# Enough to saturate an apiserver. Many more, on a busy two-core machine, silence it for longer than
# dead-after, and then leaving it is right.
FLOOD_CLIENTS = 24


@pytest.fixture
def kubelet(cluster, node, apilb):
    apilb.start(server=addresses(cluster), prefer=[server.ip for server in cluster.apiservers])
    apilb.wait_state("ready", *addresses(cluster))
    process = node.start_kubelet(LEASE_SECONDS)
    wait_renewals(cluster, node, 1)
    first, *others = (apilb.server(address)["connections"] for address in addresses(cluster))
    assert first > 0 and others == [0, 0]
    return process


@pytest.mark.parametrize("fault", ["kill", "freeze", "blackhole"])
def test_kubelet_leaves_a_failed_apiserver(cluster, node, apilb, fault):
    victim = cluster.apiservers[0]
    # Alone at first: on a busy machine `prefer` may yield to a server that answers sooner.
    apilb.start(server=victim.address, discovery="off")
    kubelet = node.start_kubelet(LEASE_SECONDS)
    wait_renewals(cluster, node, 1)
    watch = Watch(cluster, node)
    assert apilb.reload(server=addresses(cluster), prefer=victim.ip, discovery=None)
    apilb.wait_state("ready", *addresses(cluster))
    assert not watch.ended and apilb.server(victim.address)["connections"] >= 2

    getattr(victim, fault)()
    assert node.client.get("/version")["major"] == "1"
    wait_for(lambda: watch.ended, "the quiet watch to be freed")
    watch.close()
    wait_renewals(cluster, node)
    assert "client connection lost" not in kubelet.output(), "kubelet had to free itself"
    wait_equal(lambda: apilb.server(victim.address)["connections"], 0)
    apilb.wait_state("unready" if fault == "kill" else "dead", victim.address)

    victim.heal()
    victim.wait_ready()
    apilb.wait_state("ready", victim.address)


def test_frozen_etcd_closes_nothing(cluster, node, apilb, kubelet):
    assert apilb.reload(drain_timeout="5s", standby_interval="1s")
    watch = Watch(cluster, node)

    cluster.etcd.freeze()
    apilb.wait_state("unready", *addresses(cluster))
    with Repeating(lambda: node.client.get("/version"), pause=0.5):
        holds(lambda: not watch.ended, 8, "the watch, past drain-timeout")
    cluster.etcd.heal()

    apilb.wait_state("ready", *addresses(cluster))
    wait_renewals(cluster, node, 1)
    watch.check()
    assert closed_by(apilb) == 0


def test_flood_of_large_lists_closes_nothing(cluster, node, apilb, kubelet):
    victim = cluster.apiservers[0]
    path = "/api/v1/namespaces/kube-public/configmaps"
    for number in range(50):
        victim.client.post(path, {"metadata": {"name": f"large-{number}"},
                                  "data": {f"key{key}": "x" * 1000 for key in range(100)}})
    watch = Watch(cluster, node)
    deadline = time.monotonic() + 10

    # From the cache, so that etcd and the other servers stay fast, and tempt apilb to move.
    def flood():
        while time.monotonic() < deadline:
            reply = victim.client.request("GET", f"{path}?resourceVersion=0", timeout=120)
            assert len(reply) > 4_000_000

    with ThreadPoolExecutor(FLOOD_CLIENTS) as clients:
        for client in [clients.submit(flood) for _ in range(FLOOD_CLIENTS)]:
            client.result()

    wait_renewals(cluster, node, 1)
    watch.check()
    assert closed_by(apilb) == 0


def test_rolling_restart_fails_no_request(cluster, node, apilb, kubelet):
    # Unlike kubectl, this client never retries, so it would see any failure.
    with Repeating(lambda: node.client.get("/version"), pause=0.1) as requests:
        for server in cluster.apiservers:
            # Bring the load to the server that is about to go.
            assert apilb.reload(prefer=[server.ip], standby_interval="2s")
            before = apilb.metric("apilb_server_connections_total", server=server.address)
            requests.wait_more(3)
            assert apilb.metric("apilb_server_connections_total", server=server.address) > before

            server.stop()
            server.start()
            server.wait_ready()
            apilb.wait_state("ready", server.address)

    wait_renewals(cluster, node, 1)
    assert apilb.metric("apilb_failed_clients_total") == 0
    # Before 1.27 a stopping apiserver keeps its watches for a minute, so apilb drains them.
    drained = apilb.metric("apilb_closed_connections_total", reason="drained")
    assert closed_by(apilb) == (drained if kubernetes_minor() < 27 else 0)
