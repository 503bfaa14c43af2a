"""One server is bad for good while its peers are well, so the node leaves it in bounded time.

The limits allow for a busy machine. The simulation tests the exact ones.
"""

import time

import pytest

from harness.clients import Repeating, wait_served_by
from harness.kubelet import Kubelet, failed_dials
from harness.wait import wait_for

from .support import LEAVE_SECONDS, closed, kubelets_on, settled_kubelet, start, wait_served

DEGRADATIONS = {"429": ("rejects", 429), "four-seconds": ("storage_latency", 4)}


def renewing(kubelet):
    """Makes a request each second. Each result is the server that last answered, and the time."""
    def renew():
        kubelet.renew()
        return kubelet.server, time.monotonic()

    return Repeating(renew, pause=1)


def wait_moved(renewals, bad, timeout):
    """Returns when another server first answered."""
    return wait_for(lambda: [at for server, at in renewals.results if server != bad.address],
                    "the client to be moved", timeout)[0]


def test_server_that_fails_half_of_the_requests_is_left(cluster, apilb):
    start(apilb, cluster.up(3))
    kubelet, bad = settled_kubelet(cluster)
    bad.failing_share = 0.5
    with renewing(kubelet) as renewals:
        wait_moved(renewals, bad, 150)
    assert kubelet.renew()


@pytest.mark.parametrize("degradation", DEGRADATIONS)
def test_degraded_server_loses_new_clients_soon_and_old_ones_later(cluster, apilb, degradation):
    bad, *good = servers = cluster.up(3)
    start(apilb, servers)
    kubelet, *innocent = kubelets_on(cluster, *servers)
    with renewing(kubelet) as renewals:
        began = time.monotonic()
        setattr(bad, *DEGRADATIONS[degradation])
        wait_served_by(*good)
        assert failed_dials(cluster) <= 1
        stayed = wait_moved(renewals, bad, 120) - began
    assert stayed >= 30, "a server that is only busy must not be left at once"
    assert all(client.renew() for client in (kubelet, *innocent))


def test_server_that_answers_503_on_every_path_is_left_without_credentials(cluster, apilb):
    apilb.kubeconfig.unlink()
    start(apilb, cluster.up(3))
    kubelet, bad = settled_kubelet(cluster)
    bad.everything = 503
    wait_served(kubelet)
    assert closed(apilb) == 1


def test_server_that_alone_does_not_return_from_an_etcd_stall_is_left(cluster, apilb):
    """A busy machine can only add to the time, so the best of three trials counts."""
    servers = cluster.up(3)

    def trial():
        start(apilb, servers)
        kubelet, bad = settled_kubelet(cluster)
        for server in servers:
            server.lose_etcd()
        time.sleep(16)
        assert kubelet.is_open
        for server in servers:
            if server is not bad:
                server.heal()
        began = time.monotonic()
        wait_for(lambda: not kubelet.is_open, "the quiet client to be freed", LEAVE_SECONDS)
        took = time.monotonic() - began
        print(f"left {took:.1f} s after its peers recovered")
        apilb.stop()
        bad.heal()
        return took

    assert any(trial() < 11 for _ in range(3))


def test_each_of_four_freezes_in_a_row_is_left_promptly(cluster, apilb):
    start(apilb, cluster.up(3))
    kubelet, _ = settled_kubelet(cluster)
    for turn in range(4):
        time.sleep(12 if turn else 0)
        frozen, = (server for server in cluster.servers if server.address == kubelet.server)
        frozen.freeze()
        began = time.monotonic()
        kubelet.renew()
        took = time.monotonic() - began
        assert took < 10, f"freeze {turn + 1} held a request for {took:.1f} s"
        wait_served(kubelet)
        frozen.thaw()


def test_server_that_hangs_after_closing_its_port_is_left(cluster, apilb):
    start(apilb, cluster.up(3))
    kubelet, bad = settled_kubelet(cluster)
    bad.stop_listening()
    bad.freeze()
    wait_served(kubelet)
    assert closed(apilb) == 1


@pytest.mark.parametrize("status", [403, 429])
def test_restarted_server_gets_no_client_until_a_read_passes(cluster, apilb, status):
    start(apilb, cluster.up(3))
    _, cold = settled_kubelet(cluster)
    cold.kill()
    apilb.wait_state("unready", cold)
    cold.rejects = status
    restarted_at = time.monotonic()
    cold.start()

    def dial():
        """The results keep each client open, so the restarted server is the emptiest."""
        kubelet = Kubelet(cluster)
        assert kubelet.renew(), f"a new client was sent to {kubelet.server}"
        return kubelet

    def refused_apilb():
        return any(request.at > restarted_at and request.status == status
                   for request in cold.asked_by_apilb())

    with Repeating(dial, pause=0.25) as dials:
        wait_for(lambda: dials.error or refused_apilb(), "a read", timeout=60)
        dials.wait_more(20)
    cold.heal()
    wait_for(lambda: settled_kubelet(cluster)[1] is cold, "the server to be used", timeout=60)
