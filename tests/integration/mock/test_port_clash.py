"""Port 6443 on a node that runs, or is about to run, an apiserver of its own."""

import socket

import pytest

from harness.clients import Stream, whoami
from harness.pki import replace_file
from harness.server import Server
from harness.wait import holds, wait_equal, wait_for

MANIFEST = """\
apiVersion: v1
kind: Pod
metadata:
  name: kube-apiserver
  namespace: kube-system
spec:
  hostNetwork: true
  containers:
  - name: kube-apiserver
    image: registry.k8s.io/kube-apiserver:v1.34.3
    command:
    - kube-apiserver
    - --advertise-address=192.0.2.1
    - {flag}
"""


@pytest.fixture
def remote(cluster, apilb):
    """A server on another port, which leaves all of 6443 to the test."""
    apilb.configure(server=cluster.add(port=7443))
    return cluster.servers[0]


def write_manifest(apilb, flag="--secure-port=6443", name="kube-apiserver.yaml"):
    return replace_file(apilb.manifest_dir / name, MANIFEST.format(flag=flag))


def apiserver_can_bind():
    try:
        socket.create_server(("0.0.0.0", 6443)).close()
    except OSError:
        return False
    return True


def assert_names_the_ways_out(message):
    assert "6443" in message and "--bind-address" in message and "listen" in message


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_taken_port_exits_1_naming_the_port_and_the_ways_out(apilb, serve, remote, host):
    serve(Server(host, 6443))
    apilb.spawn()
    assert apilb.wait_exit() == 1
    assert_names_the_ways_out(apilb.wait_log("127.0.0.1:6443.*in use"))


def test_port_is_left_to_an_apiserver_that_will_want_it(apilb, remote):
    manifest = write_manifest(apilb)
    apilb.start()
    assert apiserver_can_bind()
    assert_names_the_ways_out(apilb.wait_log(str(manifest)))
    assert str(manifest) in apilb.pool()["listen_error"]
    assert apilb.metric("apilb_listening") == 0


def test_port_is_given_up_for_a_new_manifest_and_taken_back(apilb, remote):
    apilb.start(listen=["127.0.0.1:6443", "127.0.0.1:16443"])
    stream = Stream()
    assert not apiserver_can_bind()
    write_manifest(apilb)
    wait_for(apiserver_can_bind)
    stream.check()
    assert whoami("127.0.0.1:16443") == remote.address
    write_manifest(apilb, "--bind-address=192.0.2.1")
    wait_equal(lambda: apilb.pool()["listen_error"], None)
    assert whoami() == remote.address


def test_port_is_taken_back_once_the_old_apiserver_has_let_go(apilb, serve, remote):
    manifest = write_manifest(apilb)
    local = serve(Server("0.0.0.0", 6443))
    apilb.start()
    manifest.unlink()
    wait_for(lambda: "in use" in apilb.pool()["listen_error"])
    local.kill()
    wait_equal(lambda: apilb.metric("apilb_listening"), 1)
    assert whoami() == remote.address


def test_manifest_directory_may_be_made_later(apilb, remote):
    apilb.manifest_dir.rmdir()
    apilb.start()
    write_manifest(apilb)
    wait_for(apiserver_can_bind)


def test_manifests_that_do_not_clash_are_no_reason_to_stop(apilb, remote):
    write_manifest(apilb, "--bind-address=192.0.2.1", "one-address.yaml")
    write_manifest(apilb, "--secure-port=8443", "another-port.yaml")
    write_manifest(apilb, name=".hidden-from-kubelet.yaml")
    replace_file(apilb.manifest_dir / "broken.yaml", "spec: [")
    apilb.start()
    holds(lambda: whoami() == remote.address, 0.5)


def test_guard_can_be_turned_off(apilb, remote):
    write_manifest(apilb)
    apilb.start(manifest_dir="off")
    assert whoami() == remote.address
    assert apilb.reload(manifest_dir=apilb.manifest_dir)
    wait_for(apiserver_can_bind)


def test_port_left_to_an_apiserver_is_ready_only_while_that_listens(apilb, serve, remote):
    manifest = write_manifest(apilb)
    apilb.start()
    apilb.wait_state("ready", remote)
    waited = apilb.run("wait", "--timeout=0s")
    assert waited.returncode == 1 and str(manifest) in waited.stderr
    assert apilb.metric("apilb_port_yielded") == 0

    local = serve(Server("0.0.0.0", 6443))
    assert apilb.run("wait", "--timeout=0s").returncode == 0
    assert apilb.metric("apilb_port_yielded") == 1
    local.kill()
    wait_equal(lambda: apilb.get("/readyz")[0], 503)


def test_node_that_lacks_every_listen_address_is_not_ready(apilb, remote):
    apilb.start(listen="203.0.113.7:6443")
    apilb.wait_state("ready", remote)
    assert apilb.get("/readyz") == (503, "this node has none of the addresses in `listen`\n")
    assert apilb.reload(listen=["203.0.113.7:6443", "127.0.0.1:6443"])
    assert apilb.get("/readyz")[0] == 200
