"""Evidence that sends new connections elsewhere, and closes none."""

import re
import time

import pytest

from harness.clients import Repeating, Stream, streams_to, whoami
from harness.kubelet import Kubelet, failed_dials
from harness.pki import Authority
from harness.wait import holds, wait_equal, wait_for

from .support import closed, home, settled_kubelet, start, wait_served

# What Apiserver.reissue() is given, and what the reason must say.
BAD_CERTIFICATES = {
    "no-loopback": ({"names": ["kubernetes", "kubernetes.default.svc", "192.0.2.11", "192.0.2.12",
                               "192.0.2.13"]}, r"127\.0\.0\.1"),
    "expired": ({"days": -1}, "expired"),
    "not-yet-valid": ({"starts_in_days": 1}, "not yet valid|not valid (yet|until|before)"),
    "other-issuer": ({"issuer": Authority("other")}, r"issuer|\bCA\b"),
}
CHOICES = {"least-conn": {}, "sticky": {"policy": "sticky"}, "preferred": {"prefer": "192.0.2.12"}}


def assert_untrusted(apilb, server, reason):
    apilb.wait_state("untrusted", server)
    entry = apilb.server(server)
    assert re.search(reason, entry["reason"]) and entry["fault"] == "certificate"
    assert apilb.metric("apilb_server_fault", server=server, fault="certificate") == 1


@pytest.mark.parametrize("certificate", BAD_CERTIFICATES)
def test_certificate_that_clients_reject_from_the_start(cluster, apilb, certificate):
    flaw, reason = BAD_CERTIFICATES[certificate]
    servers = cluster.up(3)
    bad = home(cluster, apilb)
    bad.reissue(**flaw)
    start(apilb, servers, state=None)
    assert failed_dials(cluster) <= 1
    assert_untrusted(apilb, bad, reason)


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize("certificate", BAD_CERTIFICATES)
def test_certificate_that_changes_to_one_that_clients_reject(cluster, apilb, certificate, choice):
    flaw, reason = BAD_CERTIFICATES[certificate]
    start(apilb, cluster.up(3), **CHOICES[choice])
    kubelet, bad = settled_kubelet(cluster)
    bad.reissue(**flaw)
    assert failed_dials(cluster) <= 1
    assert_untrusted(apilb, bad, reason)
    assert kubelet.renew() and kubelet.dials == 1


def test_certificates_of_two_servers_change_together(cluster, apilb):
    servers = cluster.up(3)
    start(apilb, servers)
    for server in servers[:2]:
        server.reissue(days=-1)
    assert failed_dials(cluster) <= 2


def test_certificate_that_expires_under_open_connections(cluster, apilb):
    a, b = cluster.up(2)
    lifetime = 8
    a.reissue(days=lifetime / 86400)
    expiry = time.monotonic() + lifetime
    start(apilb, [a, b], prefer=a.host)
    kubelet, server = settled_kubelet(cluster)
    assert server is a
    time.sleep(max(0, expiry - time.monotonic()))
    assert_untrusted(apilb, a, "expired")
    assert failed_dials(cluster) == 0
    assert kubelet.renew() and kubelet.dials == 1


def test_renewed_certificate_is_trusted_again(cluster, apilb):
    a, b = cluster.up(2)
    a.reissue(days=-1)
    start(apilb, [a, b], state=None, prefer=a.host)
    assert_untrusted(apilb, a, "expired")
    a.reissue()
    wait_equal(whoami, a.address, timeout=60)
    assert apilb.server(a)["fault"] is None


def test_good_new_certificate_changes_nothing(cluster, apilb):
    a, b = cluster.up(2)
    start(apilb, [a, b], prefer=a.host)
    a.reissue()
    assert [settled_kubelet(cluster)[1] for _ in range(6)] == [a] * 6


@pytest.mark.parametrize("fault", ["freeze", "lose_etcd"])
def test_failover_works_among_servers_that_are_all_untrusted(cluster, apilb, fault):
    servers = cluster.up(3)
    ours, cluster.ca = cluster.ca, Authority("stale")
    apilb.kubeconfig.write_text(cluster.kubeconfig())
    cluster.ca = ours
    start(apilb, servers, state="untrusted")
    kubelet, bad = settled_kubelet(cluster)
    getattr(bad, fault)()
    wait_served(kubelet)
    assert {request.user for server in servers for request in server.requests
            if request.from_apilb} <= {None}


@pytest.mark.parametrize("credentials", [True, False], ids=["unseen-by-probes", "no-credentials"])
def test_redials_go_to_the_other_servers(cluster, apilb, credentials):
    servers = cluster.up(3)
    bad = home(cluster, apilb)
    if credentials:
        bad.storage_for_clients = 500
    else:
        apilb.kubeconfig.unlink()
        bad.storage = 504
    start(apilb, servers)
    kubelet = Kubelet(cluster)
    for _ in range(6):
        if not kubelet.renew():
            kubelet.close()
            wait_equal(lambda: apilb.server(bad)["connections"], 0)
            assert kubelet.renew(), "the redial went back to the same server"
        kubelet.close()
    assert failed_dials(cluster) <= 6


def test_redials_reach_the_one_good_server_of_three(cluster, apilb):
    servers = cluster.up(3)
    start(apilb, servers)
    for good in servers:
        for server in servers:
            server.storage_for_clients = 500
        good.storage_for_clients = 200
        assert failed_dials(cluster, count=3) < 3


@pytest.mark.parametrize("choice", CHOICES)
def test_client_that_gives_up_on_an_mtu_black_hole_is_sent_elsewhere(
        network, cluster, apilb, choice):
    start(apilb, cluster.up(3), **CHOICES[choice])
    first, bad = settled_kubelet(cluster)
    first.close()
    network.drop(f"ip daddr {bad.host} meta length > 1400")
    assert failed_dials(cluster, count=6, timeout=4, padding=4000) <= 1


@pytest.mark.parametrize("choice", ["sticky", "preferred"])
def test_short_successful_connections_stay_on_one_server(cluster, apilb, choice):
    start(apilb, cluster.up(3), **CHOICES[choice])
    reached = set()
    for _ in range(20):
        kubectl, server = settled_kubelet(cluster)
        kubectl.close()
        reached |= {server.address, whoami()}
    assert len(reached) == 1


def landings(count=30):
    """Where so many connections land, all held open."""
    return [stream.server for stream in [Stream(tls=False) for _ in range(count)]]


@pytest.mark.parametrize("count", [2, 3])
def test_far_slower_server_gets_no_new_connections_and_keeps_its_own(cluster, apilb, count):
    start(apilb, cluster.up(count))
    kubelet, slow = settled_kubelet(cluster)
    slow.latency = 0.8
    wait_for(lambda: apilb.server(slow).get("slow"), "the server to count as slow")
    assert landings().count(slow.address) <= 2
    assert apilb.metric("apilb_server_slow", server=slow) == apilb.metric("apilb_server_slow") == 1
    assert kubelet.renew() and kubelet.dials == 1
    assert closed(apilb) == 0
    slow.heal()
    wait_for(lambda: slow.address in landings(6), "the server to be used again", timeout=60)


@pytest.mark.parametrize("latencies", [(0, 0.01, 0.06), (0.8, 0.8, 0.8)],
                         ids=["zones", "all-slow"])
def test_ordinary_differences_in_latency_change_nothing(cluster, apilb, latencies):
    servers = cluster.up(3)
    start(apilb, servers)
    streams = streams_to(*servers)
    for server, latency in zip(servers, latencies):
        server.latency = latency
    with Repeating(lambda: [stream.check() for stream in streams], pause=0.5):
        holds(lambda: {entry["state"] for entry in apilb.servers().values()} == {"ready"}, 12)
    assert apilb.metric("apilb_server_slow") == 0
    assert set(landings(6)) == set(map(str, servers))
