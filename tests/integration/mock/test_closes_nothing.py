"""Trouble that closing connections would only make worse."""

import select
import socket
import time

import pytest

from harness.clients import Repeating, Stream, connect, is_open, receive, streams_to, whoami
from harness.cluster import NODE
from harness.daemon import DEFAULT_INTERVALS
from harness.plain import fill, receive_pattern
from harness.wait import holds, wait_for


@pytest.fixture
def streams(apilb, trio):
    """A stream to each server, under a short drain."""
    assert apilb.reload(drain_timeout="1s")
    return streams_to(*trio)


def assert_intact(apilb, streams):
    for stream in streams:
        stream.check()
    assert apilb.metric("apilb_closed_connections_total") == 0


def states(apilb):
    return {server["state"] for server in apilb.servers().values()}


def test_pause_of_one_second(trio):
    def pause():
        stream, = streams_to(trio[0])
        began = time.monotonic()
        trio[0].freeze()
        stream.socket.sendall(b"ping")
        time.sleep(1)
        trio[0].thaw()
        overslept = time.monotonic() - began > 1.2
        return None if overslept else stream

    stream = wait_for(pause, "a pause of the right length")
    assert receive(stream.socket, 4) == b"ping"
    holds(lambda: stream.is_open, 2)


@pytest.mark.parametrize("stall", [0, 4], ids=["failing", "etcd-stalled"])
def test_readyz_failing_everywhere(apilb, trio, streams, stall):
    def fail(request):
        time.sleep(stall)
        request.reply(500, "[-]etcd failed")

    for server in trio:
        server.routes["/readyz"] = fail
    with Repeating(streams[0].check), Repeating(whoami, pause=0.2):
        apilb.wait_state("unready", *trio)
        holds(lambda: states(apilb) == {"unready"}, 3)
    assert_intact(apilb, streams)


def test_slow_readyz_on_one_server_is_not_death(apilb, trio, streams):
    trio[0].routes["/readyz"] = lambda request: time.sleep(4) or request.reply(200, "ok")
    holds(lambda: states(apilb) == {"ready"}, 5)
    assert len(trio[0].asked("/livez")) <= 7, "at most one question a second"
    assert_intact(apilb, streams)


@pytest.mark.parametrize("status", [401, 403, 429])
def test_server_that_withholds_its_readiness(apilb, trio, streams, status):
    trio[0].readyz = status
    apilb.wait_state("unknown", trio[0])
    wait_for(lambda: apilb.server(trio[0])["usable"], "a read to pass")
    holds(lambda: apilb.server(trio[0])["usable"], 2)
    assert_intact(apilb, streams)


def test_credentials_rejected_everywhere(cluster, apilb, trio, streams):
    cluster.rejected |= {NODE, None}
    apilb.wait_state("unknown", *trio)
    holds(whoami, 2)
    assert_intact(apilb, streams)


def test_no_credentials_and_no_anonymous_access(cluster, apilb):
    a, b = cluster.up(2)
    cluster.rejected.add(None)
    apilb.kubeconfig.unlink()
    apilb.start(server=[a, b])
    wait_for(lambda: apilb.pool()["usable"] == 2)
    assert apilb.server(a)["state"] == "unknown" and "401" in apilb.server(a)["reason"]
    assert apilb.get("/readyz")[0] == 200
    assert_intact(apilb, streams_to(a, b))


def test_all_servers_freezing_together(apilb, trio, streams):
    with Repeating(streams[0].check):
        for server in trio:
            server.freeze()
        apilb.wait_state("dead", *trio)
        holds(lambda: all(stream.is_open for stream in streams), 1.5)
        for server in reversed(trio):
            server.thaw()
            time.sleep(0.1)
        apilb.wait_state("ready", *trio)
    assert_intact(apilb, streams)


def test_apilb_itself_paused_for_twenty_seconds(apilb, trio, streams):
    before = apilb.log
    with Repeating(streams[0].check):
        trio[1].freeze()
        time.sleep(0.3)  # so that the pause begins with a probe unanswered
        with apilb.paused():
            time.sleep(20)
            trio[1].thaw()
        holds(lambda: states(apilb) == {"ready"}, 2)
    assert "dead" not in apilb.log.removeprefix(before)
    assert_intact(apilb, streams)


def test_every_path_gaining_300_ms(apilb, trio, streams):
    for server in trio:
        server.delay = 0.3
    with Repeating(streams[0].check), Repeating(whoami):
        holds(lambda: states(apilb) == {"ready"}, 4)
    assert_intact(apilb, streams)


def test_link_down_for_a_minute(network, cluster, apilb):
    servers = cluster.up(3)
    apilb.start(server=servers, **DEFAULT_INTERVALS)
    apilb.wait_state("ready", *servers)
    waiting = Stream()
    hole = network.black_hole(*(server.host for server in servers))
    waiting.socket.sendall(b"ping")
    time.sleep(60)
    network.mend(hole)
    began = time.monotonic()
    whoami()
    assert time.monotonic() - began < 5, "it must not wait out a back-off"
    apilb.wait_state("ready", *servers)
    assert apilb.metric("apilb_closed_connections_total", reason="dead") == 0
    wait_for(lambda: select.select([waiting.socket], [], [], 0)[0], "an answer or a reset", 50)


def test_quiet_half_closed_and_stalled_connections_outlast_every_timer(apilb, puppets):
    server, = puppets(1, dead_after="500ms", connect_timeout="1s", drain_timeout="1s")
    pairs = []
    for _ in range(4):
        client = connect()
        client.sendall(b"hello")
        pairs.append((client, server.take(b"hello")))
    quiet, half_closed, upload, download = pairs
    half_closed[0].shutdown(socket.SHUT_WR)
    stalled = [(writer, reader, fill(writer, 512 << 20))
               for writer, reader in (upload, download[::-1])]

    holds(lambda: all(is_open(client) for client, _ in pairs), 45)

    for client, upstream in (quiet, half_closed):
        upstream.sendall(b"late")
        assert receive(client, 4) == b"late"
    for writer, reader, sent in stalled:
        writer.shutdown(socket.SHUT_WR)
        assert receive_pattern(reader) == sent
