"""CA rotations and names, with real apiservers. A rotation needs a cluster of its own."""

import json
import shutil

import pytest

from harness.pki import replace_file
from harness.wait import wait_equal, wait_for
from lab import Cluster
from lab.client import Client
from lab.host import run
from lab.pki import Pki

from .support import addresses

OLD_EXTENSIONS = """basicConstraints=critical,CA:TRUE
subjectKeyIdentifier=none
authorityKeyIdentifier=none
"""


def restart_apiservers(cluster):
    for server in cluster.apiservers:
        server.kill()
        server.start()


class TestRotation:
    @pytest.fixture(scope="class")
    def control_plane(self, tmp_path_factory):
        with Cluster(tmp_path_factory.mktemp("rotation"), apiservers=2) as made:
            yield made

    @pytest.mark.parametrize("way", ["bundle", "one-step"])
    def test_node_with_retired_seeds_keeps_its_cluster(self, cluster, node, apilb, tmp_path, way):
        pki = cluster.pki
        apilb.start(server=addresses(cluster)[0])
        apilb.wait_listed("cluster", *addresses(cluster))
        assert apilb.reload(server=f"{cluster.hub.ip}:6443")  # where nothing listens
        before = json.loads(apilb.saved_list.read_text())

        # Both CAs are named "kubernetes", as kubeadm's are.
        new = Pki(tmp_path / "new")
        if way == "bundle":
            # The old one comes first, and has no key identifier, as before Go 1.15.
            old = run(["openssl", "x509", "-in", pki.ca, "-signkey", pki.directory / "ca.key",
                       "-clrext", "-extfile", "/dev/stdin"], OLD_EXTENSIONS)
            bundle = replace_file(tmp_path / "bundle.crt", old + new.ca.read_text())
            assert apilb.reload(ca_file=bundle)
            wait_equal(lambda: len(json.loads(apilb.saved_list.read_text())["ca"]), 2)
            apilb.wait_state("ready", *addresses(cluster))
        shutil.copy(new.directory / "ca.key", pki.directory)
        shutil.copy(new.ca, pki.ca)
        pki.issue("admin", "/O=system:masters/CN=admin")
        pki.issue(node.name, f"/O=system:nodes/CN=system:node:{node.name}")
        for server in cluster.apiservers:
            server.issue_certificate()
            server.client = Client(cluster.hub, server.ip, pki.client_context("admin"))
        restart_apiservers(cluster)
        cluster.heal()
        if way == "bundle":
            apilb.restart()
            apilb.wait_state("ready", *addresses(cluster))
            assert apilb.reload(ca_file=None)

        def saved_under_the_new_ca():
            now = json.loads(apilb.saved_list.read_text())
            return now["servers"] == before["servers"] and not set(now["ca"]) & set(before["ca"])

        apilb.wait_listed("cluster", *addresses(cluster))
        wait_for(saved_under_the_new_ca)
        apilb.restart()
        apilb.wait_state("ready", *addresses(cluster))
        assert "default" in node.kubectl("get", "namespaces")


def test_seed_with_a_final_dot_becomes_ready(cluster, node, apilb):
    server = cluster.apiservers[0]
    node.write("/etc/hosts", f"{server.ip} {server.host.name}.\n")
    apilb.start(server=f"{server.host.name}.", discovery="off")
    apilb.wait_state("ready", server.address)
