"""Servers and proxies whose replies are truncated, malformed, endless or slow."""

import json
import re
import socket
import time

import pytest

from harness.clients import Stream, whoami
from harness.cluster import ENDPOINTS, SLICES, endpoint_slice
from harness.server import Server
from harness.wait import wait_for
from trust import usage
from trust.checks import assert_no_spin, assert_recovers, start_settled, wait_probes, wait_saved
from trust.rogues import CHUNKED, HEADS, OK, REPLIES, Rogue, dripping

HANDSHAKE_RECORD = b"\x16\x03\x03\x40\x00"  # of 16 KiB


def wait_complaint(read, complaint):
    wait_for(lambda: complaint in (read() or "") or print(read()), repr(complaint))


def discovery_error(apilb):
    return apilb.pool()["discovery"]["error"]


def test_bad_probe_replies_make_only_their_servers_unready(cluster, apilb):
    good = cluster.add()
    rogues = {cluster.add(): rogue for rogue in REPLIES.values()}
    for server, rogue in rogues.items():
        server.routes["/readyz"] = rogue.route
    apilb.start(server=cluster.servers, discovery="off", standby_interval="1h")
    apilb.wait_state("ready", good)
    apilb.wait_state("unready", *rogues)
    for server, rogue in rogues.items():
        assert rogue.complaint in apilb.server(server)["reason"]
    assert whoami() == good.address


def test_rogues_take_bounded_memory_and_descriptors(plain, cluster, apilb):
    good, = cluster.up(1)
    start_settled(apilb, good)
    before = usage.peak_kib(apilb.pid), len(usage.descriptors(apilb.pid))
    endless = [rogue for rogue in REPLIES.values() if rogue.for_ever]
    servers = [cluster.add() for _ in endless]
    for server, rogue in zip(servers, endless):
        server.routes["/readyz"] = rogue.route
    cluster.advertise(good, *servers)
    apilb.wait_listed("cluster", good, *servers)
    cluster.routes[ENDPOINTS] = REPLIES["endless-body"].route
    for server in servers:
        wait_for(lambda: len(server.asked("/readyz")) >= 10)
    assert usage.peak_kib(apilb.pid) < before[0] + 6 * 1024
    assert len(usage.descriptors(apilb.pid)) <= before[1] + 2 * len(servers) + 2


@pytest.mark.parametrize("rogue", [
    Rogue("TLS", b"HTTP/1.1 400 Bad Request\r\n\r\n"),
    Rogue("TLS", HANDSHAKE_RECORD + b"\x02\xff\xff\xff", b"x"),
    Rogue("TLS", b"", b"\x16\x03\x03\x00\x00"),
    Rogue("TLS", b"", b"\x15\x03\x03\x00\x02\x01\x5a"),
    Rogue("limit of 256 KiB", b"", HANDSHAKE_RECORD + bytes(16384)),
], ids=["not-tls", "vast-message", "empty-records", "warnings", "hello-requests"])
def test_endless_handshake_is_cut_off(cluster, apilb, serve, rogue):
    def handler(connection):
        connection.recv(65536)
        rogue.play(connection)

    good, bad = cluster.add(), serve(Server("192.0.2.99", handler=handler))
    apilb.start(server=[good, bad], discovery="off")
    apilb.wait_state("unready", bad)
    reason = apilb.server(bad)["reason"]
    assert rogue.complaint in reason and "unknown error" not in reason
    apilb.wait_state("ready", good)


def test_server_that_hangs_up_at_once_is_not_hammered(cluster, apilb, serve):
    bad = serve(Server("192.0.2.99", handler=socket.socket.close))
    apilb.start(server=bad)
    apilb.wait_state("unready", bad)
    assert_no_spin(apilb)


def test_dripping_replies_hold_up_nothing_else(cluster, apilb, pair):
    head, body = cluster.add(), cluster.add()
    head.routes["/readyz"] = dripping(OK)
    body.routes["/readyz"] = dripping(OK + b"Content-Length: 60000\r\n\r\n")
    cluster.advertise(*cluster.servers)
    apilb.start(server=pair)
    wait_for(lambda: head.asked("/readyz") and body.asked("/readyz"))
    wait_probes(pair[0], 5)
    assert not apilb.server(head)["usable"] and not apilb.server(body)["usable"]
    assert whoami() in map(str, pair)


def test_dripping_list_is_given_up(cluster, apilb, pair):
    start_settled(apilb, *pair)
    sound = cluster.routes[ENDPOINTS]
    cluster.routes[ENDPOINTS] = dripping(OK + b"Content-Length: 60000\r\n\r\n")
    wait_complaint(lambda: discovery_error(apilb), "no answer in time")
    cluster.routes[ENDPOINTS] = sound
    assert apilb.listed("cluster") == set(map(str, pair))


def body(text):
    return OK + b"Content-Length: %d\r\n\r\n%s" % (len(text), text)


def endpoints(hosts):
    return json.dumps({"kind": "Endpoints", "subsets": [
        {"addresses": [{"ip": host} for host in hosts], "ports": [{"port": 6443}]}]}).encode()


MANY_HOSTS = [f"2001:db8::{index + 1:x}" for index in range(257)]

LISTS = {
    **REPLIES,
    "cut-json": Rogue("invalid JSON", body(endpoints(["192.0.2.77"])[:-3])),
    "html": Rogue("invalid JSON", body(b"<html>Sign in</html>")),
    "deep": Rogue("invalid JSON", body(b"[" * 39000)),
    "wide": Rogue("40000 values", body(b'{"a":[' + b"{}," * 300000 + b"{}]}")),
    "other-kind": Rogue("kind is not Endpoints", body(b'{"kind": "Status"}')),
    "too-many": Rogue("limit of 256 servers", body(endpoints(MANY_HOSTS))),
}


@pytest.mark.parametrize("part", range(3))
def test_bad_lists_spoil_nothing(cluster, apilb, pair, part):
    start_settled(apilb, *pair, discovery_interval="50ms")
    wait_saved(apilb, *pair)
    stream, sound, saved = Stream(), cluster.routes[ENDPOINTS], apilb.saved_list.read_text()
    for rogue in list(LISTS.values())[part::3]:
        cluster.routes[ENDPOINTS] = rogue.route
        wait_complaint(lambda: discovery_error(apilb), rogue.complaint)
        assert apilb.listed("cluster") == set(apilb.servers()) == set(map(str, pair))
        cluster.routes[ENDPOINTS] = sound
        wait_for(lambda: not discovery_error(apilb))
    assert apilb.saved_list.read_text() == saved
    stream.check()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def event(hosts, kind="MODIFIED"):
    return json.dumps({"type": kind, "object": endpoint_slice(hosts, {"https": 6443})}).encode()


WATCHES = {
    "endless-line": Rogue("limit of 1024 KiB", CHUNKED, chunk(b"x" * 4000)),
    "cut-event": Rogue("closed the connection", CHUNKED + chunk(event(["192.0.2.77"]))),
    "not-json": Rogue("invalid JSON", CHUNKED + chunk(b"\xff\x00{\n")),
    "not-an-event": Rogue("not an event", CHUNKED + chunk(event(["192.0.2.77"], "ODD") + b"\n")),
    "too-many": Rogue("limit of 256 servers", CHUNKED + chunk(event(MANY_HOSTS) + b"\n")),
}


def spoil_watches(cluster, rogue):
    cluster.allowed = {SLICES}
    sound = cluster.routes[SLICES]
    cluster.routes[SLICES] = lambda request: (
        rogue.route if "watch" in request.query else sound)(request)


@pytest.mark.parametrize("rogue", WATCHES.values(), ids=WATCHES)
def test_bad_watches_give_way_to_polling(cluster, apilb, pair, rogue):
    spoil_watches(cluster, rogue)
    start_settled(apilb, *pair, log_level="debug")
    apilb.wait_log(f"discovery at .*{rogue.complaint}")
    apilb.wait_mode("poll")
    assert set(apilb.servers()) == set(map(str, pair))
    assert_recovers(apilb, cluster)


@pytest.mark.parametrize("line", [b"\n", event([], "BOOKMARK") + b"\n"], ids=["blank", "bookmark"])
def test_flooded_watch_is_ended_and_takes_no_memory(plain, cluster, apilb, pair, line):
    start_settled(apilb, *pair)
    before = usage.peak_kib(apilb.pid)
    spoil_watches(cluster, Rogue("", CHUNKED, chunk(line * (8000 // len(line)))))
    assert apilb.reload()
    wait_for(lambda: len(cluster.watches()) >= 3)
    assert whoami()
    assert usage.peak_kib(apilb.pid) < before + 2048


def test_list_that_never_stops_changing_grows_nothing(plain, cluster, apilb, pair):
    cluster.allowed = {SLICES}
    start_settled(apilb, *pair)
    stream = Stream()

    def churn(first):
        for port in range(first, first + 30):
            hosts = [f"203.0.113.{index}" for index in range(1, 101)]
            cluster.put_slice(endpoint_slice(hosts, {"https": port}))
            time.sleep(0.01)
        cluster.up(1)
        apilb.wait_listed("cluster", *cluster.servers)
        return usage.peak_kib(apilb.pid)

    started = time.monotonic()
    churn(1000)
    assert churn(2000) < 24 * 1024
    wait_for(lambda: len(apilb.servers()) <= len(cluster.servers) + 16)
    assert len(apilb.log.splitlines()) <= 2 * (300 + 10 * (time.monotonic() - started))
    stream.check()


@pytest.mark.parametrize("name", ["half-a-head", "forged-status", "endless-headers"])
def test_bad_proxy_is_named_and_its_words_reach_no_client(cluster, apilb, serve, name):
    def handler(connection):
        connection.recv(65536)
        HEADS[name].play(connection)

    server, proxy = cluster.add(), serve(Server("192.0.2.99", 3128, handler))
    apilb.start(server=server, proxy=f"http://{proxy}", connect_timeout="300ms")
    wait_for(lambda: re.search(f"proxy.*{HEADS[name].complaint}", apilb.server(server)["reason"]))
    with pytest.raises(ConnectionResetError):
        whoami()
