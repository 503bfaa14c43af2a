"""Trouble in which a client loses nothing by staying, so apilb must not move it."""

import ssl
import time

import pytest

from harness.clients import Stream, connect, receive, streams_to
from harness.cluster import SLICES
from harness.kubelet import Kubelet
from harness.wait import holds, wait_equal, wait_for

from .support import closed, kubelets_on, settled_kubelet, start

BRIEF_SECONDS = 3  # the longest trouble that a quiet connection must outlast
VERDICT_SECONDS = 7.5  # longer than a quiet connection stays on a server that has failed
LOOK_SECONDS = 20  # ample for a prompt look, and half of the time between an idle server's reads
FRONT = "198.51.100.21"


def stay_open(streams, seconds):
    holds(lambda: all(stream.is_open for stream in streams), seconds, "every connection is open")
    for stream in streams:
        stream.check()


def stay_served(kubelets, seconds):
    began = time.monotonic()
    while (spent := time.monotonic() - began) < seconds:
        assert all(kubelet.renew() for kubelet in kubelets), f"cut after {spent:.1f} s"
        time.sleep(0.5)


def brief_trouble(cluster, server, strike):
    """Returns whether it was over within BRIEF_SECONDS, as a direct client saw it."""
    direct = Kubelet(cluster, server)
    assert direct.renew()
    began = time.monotonic()
    strike()
    time.sleep(BRIEF_SECONDS - 0.15)
    server.thaw()
    server.heal()
    assert direct.renew()
    lasted = time.monotonic() - began
    direct.close()
    return lasted <= BRIEF_SECONDS


@pytest.mark.parametrize("fault", ["freeze", "lose_etcd"])
def test_quiet_connections_outlast_three_seconds_of_trouble(cluster, apilb, fault):
    """Four times, each at another point of the probes' cycle."""
    servers = cluster.up(3)
    start(apilb, servers)
    streams = streams_to(*servers)
    outlasted = 0
    for _ in range(16):
        if brief_trouble(cluster, servers[0], getattr(servers[0], fault)):
            stay_open(streams, VERDICT_SECONDS)
            outlasted += 1
        else:
            time.sleep(VERDICT_SECONDS)
            streams = streams_to(*servers)
        if outlasted == 4:
            break
    assert outlasted == 4, "too few troubles were of the right length"


def test_waiting_request_is_freed_and_its_quiet_neighbour_stays(cluster, apilb):
    """A trial counts only if the request was freed during the pause."""
    a, *_ = servers = cluster.up(3)
    start(apilb, servers)

    def trial():
        (waiting,), (quiet,) = streams_to(a), streams_to(a)

        def strike():
            a.freeze()
            waiting.socket.sendall(b"a request")

        if brief_trouble(cluster, a, strike) and not waiting.is_open:
            return quiet
        time.sleep(VERDICT_SECONDS)
        return None

    quiet = wait_for(trial, "a request to be freed within a brief pause", timeout=90)
    stay_open([quiet], VERDICT_SECONDS)


def test_server_whose_every_answer_takes_two_seconds_keeps_its_client(cluster, apilb):
    start(apilb, cluster.up(3))
    kubelet, server = settled_kubelet(cluster)
    server.latency = 2
    stay_served([kubelet], 12)


def test_check_that_fails_on_each_server_in_turn_while_requests_pass(cluster, apilb):
    """As when a KMS plug-in goes down, and each apiserver notices in its own time."""
    servers = cluster.up(3)
    start(apilb, servers)
    kubelets = kubelets_on(cluster, *servers)
    for server in servers:
        server.failing = {"informer-sync"}
        stay_served(kubelets, 7)
    apilb.wait_state("unready", *servers)


def test_full_queue_that_heartbeats_pass_is_not_left_at_once(cluster, apilb):
    start(apilb, cluster.up(3))
    kubelet, server = settled_kubelet(cluster)
    server.fill_queue()
    stay_served([kubelet], 22)


def test_links_that_return_in_turn_after_an_outage(cluster, apilb, link):
    servers = link.up(cluster, 3)
    start(apilb, servers)
    direct, streams = [Stream(server) for server in servers], streams_to(*servers)
    back_at = {server.host: time.monotonic() + 8 + 1.5 * index
               for index, server in enumerate(servers)}
    link.drops = lambda segment: time.monotonic() < back_at[segment.far_host]
    for stream in direct + streams:
        stream.socket.settimeout(90)
        stream.socket.sendall(b"ping")
    for stream in direct + streams:
        assert receive(stream.socket, 4) == b"ping"
    stay_open(streams, 2)


def test_firewall_that_forgets_the_probes_flows_on_a_long_path(cluster, apilb, link):
    link.round_trip = 0.3
    a, *_ = servers = link.up(cluster, 3)
    start(apilb, servers)
    streams = [Stream(a), *streams_to(*servers)]
    stay_open(streams, 5)
    lost = {request.peer[1] for request in a.asked_by_apilb()}
    link.drops = lambda segment: (
        segment.outward and segment.far_host == a.host and segment.near_port in lost)
    wait_for(lambda: a.asked_by_apilb()[-1].peer[1] not in lost, "a probe on a new connection")
    stay_open(streams, 15)


def test_node_that_can_open_no_new_flow_keeps_its_old_ones(cluster, apilb, link):
    """Its NAT is out of ports, and the servers are a little slow."""
    servers = link.up(cluster, 3)
    start(apilb, servers)
    direct = Kubelet(cluster, servers[0])
    assert direct.renew()
    kubelets = kubelets_on(cluster, *servers)
    for server in servers:
        server.latency = 0.4
    link.drops = lambda segment: segment.outward and segment.syn
    began = time.monotonic()
    while (spent := time.monotonic() - began) < 60:
        assert not Kubelet(cluster, timeout=3).renew()
        assert direct.renew()
        assert all(kubelet.renew() for kubelet in kubelets), f"cut after {spent:.0f} s"
    assert closed(apilb) == 0


@pytest.mark.parametrize("fault", ["freeze", "lose_etcd"])
def test_bad_replica_behind_a_listed_and_certified_address_cuts_no_other(
        network, cluster, apilb, fault):
    """Nothing tells this address from an apiserver's own. The probes stay with the bad replica,
    and the next three connections reach it too, as they can by chance."""
    bad, *good = (cluster.add(names=[FRONT, "127.0.0.1", "kubernetes"]) for _ in range(3))
    addresses = [f"{FRONT}:6443", cluster.add()]
    cluster.advertise(*addresses)
    network.front(FRONT, [bad.host])
    start(apilb, addresses)
    apilb.wait_listed("cluster", *addresses)
    network.front(FRONT, [replica.host for replica in good])
    streams = streams_to(*good)
    network.front(FRONT, [replica.host for replica in (bad, bad, bad, *good)])
    getattr(bad, fault)()
    stay_open(streams, 15)


def start_preferring_one(cluster, apilb):
    """Returns the preferred server, and a client on it."""
    preferred, *_ = servers = cluster.up(3)
    start(apilb, servers, prefer=preferred.host)
    return preferred, *kubelets_on(cluster, preferred)


def gets_new_clients(server):
    stream = Stream(tls=False)
    stream.close()
    return stream.server == server.address


def wait_avoided(apilb, server):
    """On a busy machine a peer's read can be slow too, and a peer is seldom read."""
    wait_for(lambda: apilb.server(server)["avoided"] and not gets_new_clients(server),
             "new clients to go elsewhere, and status to say why", timeout=180)


def wait_preferred_again(apilb, server):
    wait_equal(lambda: (gets_new_clients(server), apilb.server(server)["avoided"]), (True, None),
               LOOK_SECONDS)


def test_client_without_the_ca_overrides_prefer_only_until_a_look_passes(cluster, apilb):
    preferred, kubelet = start_preferring_one(cluster, apilb)

    def abort_a_handshake():
        with pytest.raises(ssl.SSLCertVerificationError):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(
                connect(), server_hostname="kubernetes")
        wait_equal(lambda: sum(entry["connections"] for entry in apilb.servers().values()), 1)

    abort_a_handshake()
    wait_preferred_again(apilb, preferred)

    preferred.latency = 0.4
    abort_a_handshake()
    wait_avoided(apilb, preferred)
    preferred.heal()
    wait_preferred_again(apilb, preferred)
    assert kubelet.renew() and kubelet.dials == 1


def test_two_slow_reads_override_prefer_only_until_a_look_passes(cluster, apilb):
    cluster.allowed.add(SLICES)  # so that no poll of the list stands in for a read
    preferred, kubelet = start_preferring_one(cluster, apilb)
    preferred.storage_latency = 0.4
    wait_avoided(apilb, preferred)
    kubelet.close()  # a server with no connections is read the least often
    wait_equal(lambda: apilb.server(preferred)["connections"], 0)
    preferred.heal()
    wait_preferred_again(apilb, preferred)
