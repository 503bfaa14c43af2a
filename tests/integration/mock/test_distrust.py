"""Distrust of every server never costs a node its failover, and ends when its cause does."""

import time

import pytest

from harness.clients import streams_to, whoami
from harness.daemon import DEFAULT_INTERVALS
from harness.pki import Authority, kubeconfig, replace_file
from harness.wait import wait_for

CAUSES = {"wrong-ca": "CA|issuer|authority", "expired": "expired", "wrong-name": "not valid for"}


def distrust(cluster, apilb, cause):
    if cause == "wrong-ca":
        replace_file(apilb.kubeconfig, kubeconfig(
            Authority("another"), {"token": "secret", **cluster.node.inline()}))
    for server in cluster.servers if cause != "wrong-ca" else []:
        names = ["other.test"] if cause == "wrong-name" else ["127.0.0.1", "kubernetes"]
        server.present(cluster.ca.issue("a", names, -1 if cause == "expired" else 1), cluster.ca)


@pytest.mark.parametrize("fault", ["freeze", "cut-off"])
@pytest.mark.parametrize("cause", CAUSES)
def test_silent_server_is_left_though_all_are_distrusted(network, cluster, apilb, cause, fault):
    a, b = cluster.up(2)
    distrust(cluster, apilb, cause)
    apilb.start(server=[a, b], **DEFAULT_INTERVALS)
    apilb.wait_state("untrusted", a, b)
    apilb.wait_log(f"{a} is untrusted.*({CAUSES[cause]})")
    stream, = streams_to(a)
    a.freeze() if fault == "freeze" else network.black_hole(a.host)
    stream.socket.sendall(b"request")
    wait_for(lambda: not stream.is_open, "the silent server to be left", timeout=9)
    assert whoami() == b.address
    assert {request.user for request in a.requests + b.requests} == {None}


@pytest.mark.parametrize("cause", CAUSES)
def test_trust_returns_without_a_long_back_off(cluster, apilb, cause):
    a, b = cluster.up(2)
    distrust(cluster, apilb, cause)
    apilb.start(server=[a, b], **DEFAULT_INTERVALS)
    apilb.wait_state("untrusted", a, b)
    time.sleep(12)  # into any back-off
    replace_file(apilb.kubeconfig, cluster.kubeconfig())
    for server in (a, b):
        server.present(cluster.ca.issue("a", ["127.0.0.1", "kubernetes"]), cluster.ca)
    wait_for(lambda: apilb.server(a)["state"] == "ready" or apilb.server(b)["state"] == "ready",
             "a server to be trusted again", timeout=12)


def test_seeds_name_may_have_a_public_certificate_that_kubelet_never_sees(cluster, apilb, dns):
    a, b = cluster.up(2)
    for server in (a, b):
        server.present(Authority("public").issue("api", ["api.test"]))
        public = server._context
        server.present(cluster.ca.issue("a", ["127.0.0.1", "kubernetes"]), cluster.ca)
        server._context.sni_callback = lambda connection, name, _, public=public: (
            setattr(connection, "context", public) if name == "api.test" else None)
    dns.publish("api.test", a.host, b.host)
    apilb.start(server="api.test")
    apilb.wait_state("ready", a, b)
    apilb.wait_listed("cluster", a, b)
