"""The data path's cost in system calls, which unlike its speed is the same on every machine."""

import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.clients import LISTEN, client_hello, connect, receive
from harness.plain import PATTERN, PERIOD, send_pattern
from harness.server import Server
from harness.trace import counting
from harness.wait import wait_for

MIB = 1024 * 1024
KEEPALIVE_OPTIONS = 4  # set once on a connection; any other setsockopt() starts or ends a batch
# So that no probe adds to a count.
RARE_PROBES = {"probe_interval": "1h", "standby_interval": "1h"}


def each(calls, times):
    """Rounded, which leaves out the odd timer."""
    return {name: round(count / times) for name, count in calls.items() if round(count / times)}


@pytest.fixture
def echo(apilb, serve):
    server = serve(Server("192.0.2.11"))
    apilb.start(server=server, probe="tcp", discovery="off", **RARE_PROBES)
    apilb.wait_state("ready", server)


def exchange(client, message):
    client.sendall(message)
    assert receive(client, len(message)) == message


def test_round_trip_takes_six_calls(apilb, echo):
    with connect() as client:
        exchange(client, b"first")
        with counting(apilb) as calls:
            for _ in range(500):
                exchange(client, b"x" * 256)
    assert sum(each(calls, 500).values()) == 6, calls


@pytest.mark.parametrize("first", [b"plain", client_hello()], ids=["plain", "hello"])
def test_new_connection_takes_few_calls(apilb, echo, first):
    with counting(apilb) as calls:
        for _ in range(100):
            with connect() as client:
                exchange(client, first)
                client.shutdown(socket.SHUT_WR)
                assert receive(client) == b""
    found = each(calls, 100)
    assert found["accept4"] == found["connect"] == 1, calls
    assert sum(count for name, count in found.items() if "wait" not in name) <= 20, calls


@pytest.fixture(params=[1, -1], ids=["from-client", "from-server"])
def ends(request, puppets):
    """The writing and the reading end of one relayed connection."""
    server, = puppets(1, **RARE_PROBES)
    client = connect()
    client.sendall(b"hello")
    return (client, server.take(b"hello"))[::request.param]


def transfer(writer, reader, size):
    """The connection stays open, so no end of stream can push the last bytes along."""
    with ThreadPoolExecutor(1) as threads:
        received = threads.submit(receive, reader, size)
        send_pattern(writer, size)
        assert received.result() == (PATTERN[:PERIOD] * (size // PERIOD + 1))[:size]


def test_long_transfer_is_spliced_in_batches_and_its_tail_is_not_left_behind(apilb, ends):
    with counting(apilb) as calls:
        for size in 32 * MIB + 1, 1:
            transfer(*ends, size)
    assert calls["splice"] > calls["recvfrom"], calls
    assert calls["pipe2"] == 1, calls
    assert calls["setsockopt"] > KEEPALIVE_OPTIONS, calls


def test_exchanges_never_wait_for_a_batch(apilb, ends):
    with counting(apilb) as calls:
        for _ in range(20):
            transfer(*ends, MIB)
            transfer(*reversed(ends), 1)
    assert calls["splice"] and calls["setsockopt"] <= KEEPALIVE_OPTIONS, calls


def test_transfer_beside_another_connection_is_not_batched(apilb, puppets):
    server, = puppets(1, **RARE_PROBES)
    pairs = []
    for greeting in b"bulk", b"talk":
        client = connect()
        client.sendall(greeting)
        pairs.append((server.take(greeting), client))
    with counting(apilb) as calls:
        for _ in range(20):
            transfer(*pairs[0], MIB)
            transfer(*pairs[1], 1)
    assert calls["splice"] and calls["setsockopt"] <= 2 * KEEPALIVE_OPTIONS, calls


def test_only_loopback_gives_up_the_nodes_congestion_control(apilb, serve):
    def algorithm(address):
        return subprocess.check_output(["ss", "-Hlti", "src", address], text=True).split()[5]

    apilb.start(server=serve(Server("192.0.2.11")), listen=[LISTEN, "198.51.100.1:6443"])
    assert algorithm(LISTEN) == "reno"
    assert algorithm("198.51.100.1:6443") == algorithm("192.0.2.11:6443")


def test_timer_that_is_due_sets_no_alarm(cluster, apilb):
    server, = cluster.up(1)
    apilb.start(server=server, discovery="off")
    apilb.wait_state("ready", server)
    with counting(apilb) as calls:
        before = len(server.requests)
        wait_for(lambda: len(server.requests) >= before + 10, "ten probes")
    assert 0 < calls["timerfd_settime"] <= 3.5 * (len(server.requests) - before), calls


def test_nothing_ticks_while_no_deadline_is_near(apilb, echo):
    def sleeps():
        status = Path(f"/proc/{apilb.pid}/status").read_text()
        return re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status, re.MULTILINE)[1]

    def slept_through():
        before = sleeps()
        time.sleep(5)
        return sleeps() == before

    with connect() as client:
        exchange(client, b"first")
        wait_for(slept_through, "five seconds with no wake-up")
