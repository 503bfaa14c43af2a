"""What apilb asks of the apiservers while all of them are in trouble."""

import time

import pytest

from harness.clients import streams_to
from harness.wait import holds

from .support import start

MOST_REQUESTS, MOST_HANDSHAKES = 2, 0.1  # a second


def slow_etcd(server):
    server.check_latency = server.storage_latency = 1


@pytest.mark.parametrize("strike", [lambda server: server.lose_etcd(), slow_etcd],
                         ids=["down", "slow"])
def test_node_with_three_clients_adds_little_load_while_etcd_is_in_trouble(cluster, apilb, strike):
    servers = cluster.up(3)
    start(apilb, servers)
    streams = streams_to(*servers)
    for server in servers:
        strike(server)

    def totals_after(seconds):
        holds(lambda: all(stream.is_open for stream in streams), seconds, "no connection is cut")
        return (sum(len(server.asked_by_apilb()) for server in servers),
                sum(server.handshakes for server in servers), time.monotonic())

    before = totals_after(10)
    # A stall of a busy machine causes a burst of probes, so the average may be taken for longer.
    for more in (40, 30, 30):
        requests, handshakes, seconds = (
            now - then for now, then in zip(totals_after(more), before))
        print(f"{requests / seconds:.2f} requests and {handshakes / seconds:.2f} handshakes "
              f"a second, over {seconds:.0f} s")
        if requests <= MOST_REQUESTS * seconds and handshakes <= MOST_HANDSHAKES * seconds:
            break
    assert 0 < requests / seconds <= MOST_REQUESTS
    assert handshakes / seconds <= MOST_HANDSHAKES
