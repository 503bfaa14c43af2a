"""When a source of servers gives nothing, another way to the same list is used."""

import re

import pytest

from harness.clients import whoami
from harness.cluster import ENDPOINTS, SLICES, failure
from harness.pki import replace_file
from harness.wait import holds, wait_for


def serve_endpoints(cluster, *servers):
    """Whatever the EndpointSlice says."""
    cluster.routes[ENDPOINTS] = lambda request: request.reply(200, {
        "kind": "Endpoints", "apiVersion": "v1", "metadata": {"name": "kubernetes"},
        "subsets": [{"addresses": [{"ip": server.host} for server in servers],
                     "ports": [{"name": "https", "port": 6443}]}]})


def hang_up(request):
    raise ConnectionError


@pytest.mark.parametrize("fault", ["empty", "absent", "500", "garbage", "hang-up"])
def test_endpoints_stand_in_for_an_endpoint_slice_that_is_of_no_use(cluster, apilb, fault):
    a, b, c = cluster.add(), cluster.add(), cluster.add()
    cluster.allowed.add(SLICES)
    good = cluster.routes[SLICES]
    serve_endpoints(cluster, a, b)
    if fault == "absent":
        cluster.delete_slice("kubernetes")
    cluster.routes[SLICES] = {"500": lambda request: request.reply(500, failure(500, "Internal")),
                              "garbage": lambda request: request.reply(200, "<html>"),
                              "hang-up": hang_up}.get(fault, good)
    apilb.start(server=a, discovery_interval="100ms")
    apilb.wait_listed("cluster", a, b)
    apilb.wait_mode("poll")

    cluster.routes[SLICES] = good
    cluster.advertise(a, c)
    apilb.wait_mode("watch")
    apilb.wait_listed("cluster", a, c)


@pytest.mark.parametrize("change", ["emptied", "deleted"])
def test_endpoints_take_over_from_a_watched_slice_that_empties(cluster, apilb, change):
    cluster.allowed.add(SLICES)
    a, = cluster.up(1)
    apilb.start(server=a)
    apilb.wait_mode("watch")
    b = cluster.add()
    serve_endpoints(cluster, a, b)
    cluster.advertise() if change == "emptied" else cluster.delete_slice("kubernetes")
    apilb.wait_listed("cluster", a, b)


def test_empty_slice_is_watched_again_soon_if_endpoints_are_forbidden(cluster, apilb):
    cluster.allowed = {SLICES}
    a, b = cluster.add(), cluster.add()
    apilb.start(server=a, discovery_interval="2s")
    wait_for(lambda: cluster.asked(ENDPOINTS))
    cluster.advertise(a, b)
    apilb.wait_listed("cluster", a, b)


@pytest.mark.parametrize("reply", [(500, "no"), (403, "no"), (200, "<html>"), (200, {
    "kind": "Endpoints", "metadata": {}})], ids=["500", "403", "garbage", "empty"])
def test_discoverys_log_lines_name_the_server_that_was_asked(cluster, apilb, reply):
    a, = cluster.up(1)
    good = cluster.routes[ENDPOINTS]
    cluster.routes[ENDPOINTS] = lambda request: request.reply(*reply)
    apilb.start(server=a)
    wait_for(lambda: len(cluster.asked(ENDPOINTS)) >= 2)
    cluster.routes[ENDPOINTS] = good
    apilb.wait_listed("cluster", a)
    lines = apilb.log_lines(r"apiserver: discovery")
    assert len(lines) >= 2 and all(re.search(a.address, line) for line in lines), lines


@pytest.mark.parametrize("text", [None, "", "192.0.2.12:99999\n", "192.0.2.1"],
                         ids=["deleted", "empty", "broken", "half-written"])
def test_last_good_server_file_survives_a_reboot(cluster, apilb, tmp_path, text):
    a, b = cluster.up(2)
    path = replace_file(tmp_path / "servers", f"{a}\n")
    pools = [{"name": "extra", "listen": "127.0.0.1:7000", "server_file": path}]
    apilb.start(server_file=path, discovery="off", pools=pools)
    path.unlink() if text is None else path.write_text(text)
    for _ in range(2):
        apilb.restart()
        assert whoami() == whoami("127.0.0.1:7000") == a.address
        assert "last good list" in apilb.pool()["seed_error"]
    replace_file(path, f"{b}\n")
    apilb.wait_listed("file", b)
    path.unlink()
    apilb.restart()
    apilb.wait_listed("file", b)


def test_saved_server_file_is_not_used_for_another_path(cluster, apilb, tmp_path):
    apilb.start(server_file=replace_file(tmp_path / "servers", "192.0.2.11\n"), discovery="off")
    apilb.restart(server_file=tmp_path / "another")
    holds(lambda: not apilb.servers(), 0.5)
