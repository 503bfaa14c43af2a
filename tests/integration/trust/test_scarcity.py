"""Who is kept when there is not room for all, and what running out of source ports costs."""

import contextlib
import socket
import time

import pytest

from harness.clients import connect, is_open, receive
from harness.server import Server
from harness.trace import counting
from harness.wait import wait_equal
from trust.store import Supervised


def echoed(address):
    client = connect(address)
    client.sendall(b"x")
    assert receive(client, 1) == b"x"
    return client


def test_restart_keeps_the_oldest_connections_of_all_pools_and_servers(network, serve, tmp_path):
    servers = [serve(Server(f"192.0.2.{number}")) for number in (11, 12, 13)]
    listeners = ["127.0.0.1:6443", "127.0.0.1:7000"]
    with contextlib.closing(Supervised(tmp_path)) as apilb, contextlib.ExitStack() as stack:
        stack.callback(apilb.stop)
        apilb.start(server=servers[:2], probe="tcp", discovery="off", dead_after="1m",
                    pools=[{"name": "b", "listen": listeners[1], "server": servers[2]}])
        old = [stack.enter_context(echoed(listeners[number % 2])) for number in range(12)]
        apilb.restart()  # ages must survive this too
        greedy = [stack.enter_context(echoed(listeners[0])) for _ in range(1100)]
        apilb.restart()
        wait_equal(lambda: [is_open(client) for client in old + greedy],
                   [True] * 1000 + [False] * 112)


@pytest.mark.parametrize("host", ["192.0.2.11", "2001:db8::11"])
def test_running_out_of_source_ports_costs_few_dials_and_blames_no_server(
        network, apilb, serve, host):
    network.add_address(host)
    server = serve(Server(host))
    apilb.start(server=server, probe="tcp", discovery="off", connect_timeout="1m")
    apilb.wait_state("ready", server)
    network.sysctl("ipv4.ip_local_port_range", "40000 40063")
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(
            ("127.0.0.1", 6443), 30, ("127.0.0.1", 20000 + number))) for number in range(400)]
        apilb.wait_log("no fault of a server")
        # Each failing connect() searches the whole range of ports, which is what costs.
        began = time.monotonic()
        with counting(apilb) as calls:
            time.sleep(2)
        assert calls["connect"] <= 25 * (time.monotonic() - began)
        network.sysctl("ipv4.ip_local_port_range", "32768 60999")
        for client in clients:
            client.sendall(b"x")
            assert receive(client, 1) == b"x"
    assert not apilb.log_lines("is (dead|unready)")
