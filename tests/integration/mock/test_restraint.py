"""What a direct connection survives, one through apilb survives.

Where drain-timeout is short, that only brings forward the close that must not happen.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.clients import LISTEN, Repeating, Stream, connect, receive, streams_to, was_reset
from harness.kubelet import Kubelet
from harness.wait import holds, wait_equal, wait_for

from .support import closed, start

FRONTS = ["198.51.100.21", "198.51.100.22"]


def assert_kept(apilb, streams, seconds):
    holds(lambda: all(stream.is_open for stream in streams), seconds, "every connection is open")
    for stream in streams:
        stream.check()
    assert closed(apilb) == 0


def staggered_dials(cluster, count, gap, address=LISTEN, timeout=30):
    """How many of so many new clients fail, when none waits for the one before."""
    kubelets = [Kubelet(cluster, address, timeout) for _ in range(count)]

    def dial(index):
        time.sleep(index * gap)
        return kubelets[index].renew()

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(dial, range(count))).count(False)


# After 14 s, TCP's next retransmission comes some 12 s after the link is back.
@pytest.mark.parametrize("seconds, count", [(8, 3), (14, 3), (25, 3), (14, 1)])
def test_connections_outlast_a_drop_of_the_nodes_link(cluster, apilb, link, seconds, count):
    servers = link.up(cluster, count)
    start(apilb, servers)
    quiet = [Stream(servers[0]), Stream()]
    busy = [Stream(servers[0]), *streams_to(*servers)]
    if seconds < 25:
        time.sleep(9)  # so that the first keepalive is lost
    link.cut = True
    for stream in busy:
        stream.socket.settimeout(90)
        stream.socket.sendall(b"ping")
    time.sleep(seconds)
    link.cut = False
    for stream in busy:
        assert receive(stream.socket, 4) == b"ping"
    assert_kept(apilb, quiet + busy, 2)


def test_server_that_restarts_without_etcd_is_no_witness(cluster, apilb):
    a, b, restarted = servers = cluster.up(3)
    start(apilb, servers, drain_timeout="2s")
    streams = streams_to(a, b)
    for server in servers:
        server.lose_etcd()
    restarted.kill()
    restarted.everything = 403
    restarted.start()
    wait_for(lambda: any(request.status == 403 for request in restarted.requests), "a probe")
    apilb.wait_state("unready", a, b)
    assert_kept(apilb, streams, 8)
    assert not apilb.server(restarted)["usable"]
    assert apilb.get("/readyz")[0] == 503
    assert apilb.run("wait", "--timeout", "1s").returncode == 1


def behind_fronts(network, cluster, apilb, count, randomly, **keys):
    """Three replicas behind each address. The first address's probes stay with the first one."""
    replicas = [cluster.add() for _ in range(3)]
    for front, replica in zip(FRONTS[:count], replicas):
        network.front(front, [replica.host])
    start(apilb, [f"{front}:6443" for front in FRONTS[:count]], discovery="off", **keys)
    for front in FRONTS[:count]:
        network.front(front, [replica.host for replica in replicas], randomly)
    return replicas


@pytest.mark.parametrize("fault, addresses, order", [
    ("shutdown", 1, "in-turn"), ("shutdown", 2, "in-turn"), ("shutdown", 2, "random"),
    ("lose_etcd", 2, "in-turn"), ("lose_etcd", 2, "random"), ("forbids", 2, "in-turn"),
    ("freeze", 2, "in-turn"), ("freeze", 2, "random")])
def test_one_bad_replica_behind_an_address_cuts_no_other(
        network, cluster, apilb, fault, addresses, order):
    bad, *_ = behind_fronts(network, cluster, apilb, addresses, order == "random",
                            drain_timeout="3s")
    streams = [stream for stream in [Stream() for _ in range(12)] if stream.server != bad.address]
    if fault == "shutdown":
        bad.failing = {"shutdown"}
    elif fault == "forbids":
        bad.rejects = 403
    else:
        getattr(bad, fault)()
    assert_kept(apilb, streams, 16 if fault == "forbids" else 10)
    wait_equal(lambda: apilb.get("/readyz")[0], 200)


@pytest.mark.parametrize("fault", ["lose_etcd", "freeze"])
def test_good_replicas_that_are_slow_to_shake_hands_are_not_cut(network, cluster, apilb, fault):
    bad, *good = behind_fronts(network, cluster, apilb, 2, randomly=False)
    streams = [stream for stream in [Stream() for _ in range(12)] if stream.server != bad.address]
    for replica in good:
        replica.handshake_delay = 0.2
    getattr(bad, fault)()
    assert_kept(apilb, streams, 10)


@pytest.mark.parametrize("addresses, order, victim", [
    (1, "in-turn", 0), (1, "in-turn", 2), (1, "random", 2), (2, "in-turn", 0), (2, "random", 2)])
def test_one_frozen_replica_behind_an_address_fails_no_new_client(
        network, cluster, apilb, addresses, order, victim):
    behind_fronts(network, cluster, apilb, addresses, order == "random")[victim].freeze()
    assert staggered_dials(cluster, 18, 0.25) == 0


def test_address_whose_replicas_all_lost_etcd_is_left(network, cluster, apilb):
    a, b, other = (cluster.add() for _ in range(3))
    network.front(FRONTS[0], [a.host, b.host])
    start(apilb, [f"{FRONTS[0]}:6443", other], prefer=FRONTS[0], discovery="off")
    stream = Stream()
    assert stream.server != other.address
    a.lose_etcd()
    b.lose_etcd()
    assert was_reset(stream.socket)
    assert Stream().server == other.address


@pytest.mark.parametrize("count", [1, 3])
def test_path_that_suddenly_takes_four_seconds_fails_no_dial(cluster, apilb, link, count):
    servers = link.up(cluster, count)
    start(apilb, servers)
    streams = streams_to(*servers)
    link.round_trip = 4
    with ThreadPoolExecutor() as threads:
        direct = threads.submit(staggered_dials, cluster, 4, 2, servers[0], 60)
        assert (staggered_dials(cluster, 20, 0.4, timeout=60), direct.result()) == (0, 0)
    link.round_trip = 0
    assert_kept(apilb, streams, 0)


def test_etcd_elections_close_nothing(cluster, apilb):
    servers = cluster.up(3)
    start(apilb, servers)
    streams = streams_to(*servers)
    with Repeating(streams[0].check, pause=0.2):
        for seconds in (1.5, 4.5, 3):
            for server in servers:
                server.lose_etcd()
            time.sleep(seconds)
            for server in reversed(servers):
                server.heal()
                time.sleep(0.4)
            time.sleep(2)
    assert_kept(apilb, streams, 1)


@pytest.mark.parametrize("fault", ["403", "hang"])
def test_requests_failing_on_every_server_close_nothing(cluster, apilb, fault):
    servers = cluster.up(3)
    start(apilb, servers, drain_timeout="2s")
    streams = streams_to(*servers)
    for server in servers:
        server.hang_storage() if fault == "hang" else setattr(server, "rejects", 403)
    assert_kept(apilb, streams, 18)
    for server in servers:
        server.heal()
    assert_kept(apilb, streams, 4)


def test_server_whose_requests_take_three_seconds_is_not_cut(cluster, apilb):
    servers = cluster.up(3)
    start(apilb, servers)
    streams = streams_to(*servers)
    servers[0].storage_latency = 3
    assert_kept(apilb, streams, 18)


def test_server_that_shuts_down_gracefully_is_not_cut_early(cluster, apilb):
    servers = cluster.up(3)
    start(apilb, servers)
    streams = streams_to(*servers)
    servers[0].failing = {"shutdown"}
    apilb.wait_state("unready", servers[0])
    assert_kept(apilb, streams, 6)
    assert apilb.server(servers[0])["fault"] == "shutdown"
    assert servers[0].address not in [stream.server for stream in [Stream() for _ in range(6)]]
    servers[0].stop_listening()
    assert_kept(apilb, streams, 8)


def test_rough_link_is_one_episode_in_the_log(cluster, apilb, link):
    servers = link.up(cluster, 3)
    start(apilb, servers)
    streams = streams_to(*servers)
    before = apilb.log
    with ThreadPoolExecutor() as threads:
        for _ in range(5):
            link.stalled = True
            checks = [threads.submit(stream.check) for stream in streams]
            time.sleep(3.5)
            link.stalled = False
            for check in checks:
                check.result()
            time.sleep(1)
    assert_kept(apilb, streams, 0)
    warnings = [line for line in apilb.log.removeprefix(before).splitlines() if "warn" in line]
    assert len(warnings) <= len(servers), warnings


def test_failed_clients_do_not_crowd_a_change_of_health_out_of_the_log(cluster, apilb):
    a, = cluster.up(1)
    start(apilb, [a], connect_timeout="100ms")
    a.kill()

    def turn_away():
        clients = [connect() for _ in range(50)]
        for client in clients:
            with client:
                was_reset(client)

    with Repeating(turn_away, pause=0):
        wait_for(lambda: apilb.metric("apilb_failed_clients_total") >= 600, "600 failed clients")
    assert 1 <= len(apilb.log_lines(r"\bclients?\b")) <= 20
    assert apilb.log_lines(f"{a} is unready")
    before = apilb.log
    a.start()
    wait_for(lambda: f"{a} is ready" in apilb.log.removeprefix(before), "the change to be logged")
