"""Reaching servers through an HTTP CONNECT proxy."""

import base64
import re

import pytest

from harness.clients import client_hello, connect, streams_to, was_reset, whoami
from harness.cluster import ENDPOINTS, SLICES
from harness.konnectivity import AGENTS, TunnelServer
from harness.tools import PROXY, PROXY_SOURCE, tinyproxy
from harness.wait import wait_for

PASSWORD = "hunter2-xyz"
URL = f"http://node:{PASSWORD}@{PROXY}"
NAME = "api.example.test"


@pytest.fixture
def proxy(network, tmp_path):
    """It alone can resolve NAME, to 192.0.2.11."""
    with tinyproxy(tmp_path, "node", PASSWORD, hosts=f"192.0.2.11 {NAME}\n"):
        yield


def routes(server):
    return {"proxy" if host == PROXY_SOURCE else "direct" for host, _ in server.peers}


@pytest.mark.parametrize("source", ["keys", "environment"])
def test_each_server_has_one_route_for_clients_probes_and_discovery(cluster, apilb, proxy, source):
    a, b = cluster.up(2)
    if source == "keys":
        apilb.start(server=a, proxy=URL, no_proxy="192.0.2.12/31")
    else:
        apilb.env.update(HTTPS_PROXY=URL, NO_PROXY=f"localhost, {b.host}")
        apilb.start(server=a, proxy="env")
    apilb.wait_state("ready", a, b)
    for stream in streams_to(a, b):
        stream.check(100_000)
    a.readyz = 500
    wait_for(lambda: a.asked(ENDPOINTS) and b.asked(ENDPOINTS))
    assert (routes(a), routes(b)) == ({"proxy"}, {"direct"})
    assert not any("proxy-authorization" in request.headers for request in a.requests + b.requests)


def test_watch_goes_through_the_proxy(cluster, apilb, proxy):
    cluster.allowed.add(SLICES)
    a, = cluster.up(1)
    apilb.start(server=a, proxy=URL)
    wait_for(cluster.watches)
    apilb.wait_state("ready", *cluster.up(1))
    assert routes(a) == {"proxy"}


def test_environment_is_ignored_unless_asked_for(cluster, apilb, proxy):
    a, = cluster.up(1)
    apilb.env["HTTPS_PROXY"] = URL
    apilb.start(server=a)
    whoami()
    assert routes(a) == {"direct"}


@pytest.mark.parametrize("entry", [NAME, ".example.test", "example.test", "*"])
def test_no_proxy_matches_a_seeds_name(cluster, apilb, dns, proxy, entry):
    a = cluster.add()
    dns.publish(NAME, a.host)
    apilb.start(server=NAME, proxy=URL, no_proxy=entry)
    whoami()
    assert routes(a) == {"direct"}


def test_name_that_only_the_proxy_can_resolve_is_reached(cluster, apilb, dns, proxy):
    a = cluster.add(names=[NAME])
    apilb.start(server=NAME, proxy=URL, discovery="off")
    assert whoami() == a.address
    wait_for(lambda: apilb.pool()["usable"])


def test_proxy_may_be_given_by_name(cluster, apilb, dns, proxy):
    a, = cluster.up(1)
    dns.publish("proxy.example.test", "127.0.0.1")
    apilb.start(server=a, proxy=URL.replace("127.0.0.1", "proxy.example.test"))
    assert whoami() == a.address
    assert routes(a) == {"proxy"}


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_failover_works_behind_the_proxy(cluster, apilb, proxy, fault):
    a, b = cluster.up(2)
    apilb.start(server=[a, b], proxy=URL, prefer=a.host)
    apilb.wait_state("ready", a, b)
    stream, = streams_to(a)
    getattr(a, fault)()
    assert whoami() == b.address
    wait_for(lambda: not stream.is_open)


def test_unreachable_proxy_is_named_and_exempt_servers_serve(cluster, apilb):
    a, b = cluster.up(2)
    apilb.start(server=[a, b], proxy=URL, no_proxy=b.host, prefer=a.host)
    assert whoami() == b.address
    wait_for(lambda: "proxy" in apilb.server(a)["reason"])
    assert not a.peers


def test_wrong_password_is_explained_and_shown_nowhere(cluster, apilb, proxy):
    a, = cluster.up(1)
    apilb.start(server=a, proxy=f"http://node:wr0ng-s3cret@{PROXY}", log_level="debug",
                connect_timeout="500ms")
    wait_for(lambda: re.search("proxy.*40[17]", apilb.server(a)["reason"]))
    client = connect()
    client.sendall(client_hello())
    assert was_reset(client)
    good, bad = apilb.check(), apilb.check("--proxy", "http://node:wr0ng-s3cret@proxy:99999")
    assert (good.returncode, bad.returncode) == (0, 2)
    output = apilb.log + apilb.get("/status")[1] + good.stdout + bad.stderr
    assert "wr0ng-s3cret" not in output
    assert base64.b64encode(b"node:wr0ng-s3cret").decode() not in output


def test_escaped_password_is_decoded_for_the_proxy(cluster, apilb, proxy):
    a, = cluster.up(1)
    apilb.start(server=a, proxy=URL.replace("-xyz", "%2Dxyz"))
    assert whoami() == a.address


def test_exempt_name_counts_though_another_seed_has_its_address(cluster, apilb, dns):
    a, = cluster.up(1)
    dns.hosts.write_text(f"{a.host} {NAME}\n{a.host} one.site.test\n")
    apilb.start(server=[NAME, "one.site.test"], proxy=URL, no_proxy=".site.test")  # which is down
    assert whoami() == a.address


def test_exemption_with_a_port_covers_that_servers_probe_on_another(apilb, serve):
    tunnel = serve(TunnelServer("192.0.2.11"))
    apilb.start(server="192.0.2.11", proxy=URL, no_proxy=str(tunnel), pools=[  # the proxy is down
        {"name": "agents", "listen": AGENTS, "port": 8132, "probe": "http://:8134/healthz"}])
    apilb.wait_state("ready", tunnel, pool="agents")
