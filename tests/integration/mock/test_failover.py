"""Leaving a bad server: eviction, draining, and coming back."""

import time

import pytest

from harness.clients import Repeating, Stream, streams_to, wait_served_by, was_reset, whoami
from harness.daemon import DEFAULT_INTERVALS
from harness.wait import holds, wait_equal, wait_for


def closed(apilb, reason):
    return apilb.metric("apilb_closed_connections_total", reason=reason)


@pytest.mark.parametrize("fault", ["frozen", "black-holed"])
@pytest.mark.parametrize("busy", [True, False], ids=["busy-and-quiet", "quiet"])
def test_streams_on_a_silent_server_are_reset_and_go_elsewhere(
        network, cluster, apilb, fault, busy):
    a, b = cluster.up(2)
    apilb.start(server=[a, b], **DEFAULT_INTERVALS)
    apilb.wait_state("ready", a, b)
    first, innocent = streams_to(a, b)
    second, = streams_to(a)
    a.freeze() if fault == "frozen" else network.black_hole(a.host)
    began = time.monotonic()
    if busy:
        first.socket.sendall(b"a request")
    assert was_reset(first.socket) and was_reset(second.socket)
    assert time.monotonic() - began < 15, "well before a client's or TCP's own timeout"
    assert whoami() == b.address
    innocent.check()
    assert apilb.server(a)["state"] == "dead"
    assert closed(apilb, "dead") >= 2
    assert apilb.metric("apilb_server_evictions_total", server=a) == 1


def test_unanswered_request_finds_a_freeze_before_any_probe(cluster, apilb):
    a, b = cluster.up(2)
    apilb.start(server=[a, b], probe_interval="1h", standby_interval="1h", discovery="off")
    apilb.wait_state("ready", a, b)
    stream, = streams_to(a)
    a.freeze()
    stream.socket.sendall(b"a request")
    assert was_reset(stream.socket)


def test_delisted_unready_server_drains_and_others_are_untouched(cluster, apilb):
    a, b = cluster.up(2)
    apilb.start(server=b, drain_timeout="2s")
    apilb.wait_state("ready", a, b)
    draining, innocent = streams_to(a, b)
    cluster.advertise(b)
    began = time.monotonic()
    a.failing = {"shutdown"}
    apilb.wait_state("unready", a)
    assert "500" in apilb.server(a)["reason"]
    assert whoami() == b.address
    assert was_reset(draining.socket)
    assert time.monotonic() - began >= 2
    innocent.check()
    assert (closed(apilb, "drained"), closed(apilb, "dead")) == (1, 0)


def test_server_that_stops_listening_still_serves_its_streams(cluster, apilb):
    a, b = cluster.up(2)
    apilb.start(server=[a, b], probe="tcp", dead_after="500ms", drain_timeout="1h")
    stream, = streams_to(a)
    a.stop_listening()
    apilb.wait_state("unready", a)
    holds(lambda: stream.is_open, 2.5)
    stream.check()
    assert whoami() == b.address


def test_server_that_recovers_in_time_keeps_its_streams(cluster, apilb):
    a, b = cluster.up(2)
    apilb.start(server=[a, b], drain_timeout="5s")
    stream, = streams_to(a)
    a.readyz = 500
    apilb.wait_state("unready", a)
    a.readyz = 200
    holds(lambda: stream.is_open, 6.5)


def test_drain_waits_until_there_is_somewhere_to_go(cluster, apilb):
    a, b = cluster.up(2)
    b.kill()
    apilb.start(server=[a, b], drain_timeout="300ms")
    stream = Stream()
    a.readyz = 500
    apilb.wait_state("unready", a, b)
    holds(lambda: stream.is_open, 1.5)
    b.start()
    assert was_reset(stream.socket)


def test_dead_server_keeps_its_streams_until_there_is_somewhere_to_go(cluster, apilb):
    a, b = cluster.up(2)
    b.kill()
    apilb.start(server=[a, b], dead_after="500ms")
    stream = Stream()
    a.freeze()
    apilb.wait_state("dead", a)
    holds(lambda: stream.is_open, 2)
    b.start()
    assert was_reset(stream.socket)


def test_server_that_restarts_twenty_times_returns_every_time(cluster, apilb):
    a, b = cluster.up(2)
    apilb.start(server=[a, b], prefer=a.host, probe_interval="100ms", standby_interval="100ms")
    for _ in range(20):
        apilb.wait_state("ready", a)
        wait_equal(whoami, a.address)
        a.kill()
        assert whoami() == b.address
        apilb.wait_state("unready", a)
        a.start()


@pytest.mark.parametrize("fault", ["frozen", "black-holed"])
def test_dead_server_returns(network, apilb, trio, fault):
    a = trio[0]
    hole = network.black_hole(a.host) if fault == "black-holed" else a.freeze()
    with Repeating(whoami, pause=0.1):
        apilb.wait_state("dead", a)
        network.mend(hole) if hole else a.thaw()
        apilb.wait_state("ready", a)
    wait_served_by(*trio)


@pytest.mark.parametrize("busy", [True, False], ids=["busy", "quiet"])
def test_one_lost_flow_is_closed_and_its_server_is_not_blamed(network, cluster, apilb, busy):
    a, = cluster.up(1)
    apilb.start(server=a, **DEFAULT_INTERVALS)
    lost, innocent = Stream(), Stream()
    port = a.asked("/echo")[0].peer[1]
    network.drop(f"ip daddr {a.host} tcp sport {port}", f"ip saddr {a.host} tcp dport {port}")
    if busy:
        lost.socket.sendall(b"a request")
    wait_for(lambda: not lost.is_open, "the lost flow to be closed", timeout=60)
    assert was_reset(lost.socket)
    innocent.check()
    assert apilb.server(a)["state"] == "ready"
    assert closed(apilb, "lost") == 1


def test_lost_probe_connection_does_not_condemn_its_server(network, cluster, apilb):
    a, b = cluster.up(2)
    apilb.start(server=[a, b], discovery="off")
    apilb.wait_state("ready", a, b)
    stream, = streams_to(a)
    lost = a.asked("/readyz")[-1].peer
    network.drop(f"ip daddr {a.host} tcp sport {lost[1]}")
    wait_for(lambda: a.asked("/readyz")[-1].peer != lost, "a probe on a new connection")
    stream.check()
    assert apilb.server(a)["state"] == "ready"
