"""An operator's mistakes, on a node whose kubelet.conf names apilb."""

import os
import shutil
import socket
import struct
from pathlib import Path

import pytest

from harness.clients import connect
from harness.kubelet import Kubelet
from harness.pki import replace_file
from harness.wait import wait_for

SAMPLES = Path(__file__).resolve().parents[2] / "samples/stored-0.2.0"


@pytest.fixture
def node(cluster, apilb):
    """As under systemd, with a last good configuration."""
    apilb.env["NOTIFY_SOCKET"] = "@absent"
    apilb.start(server=cluster.up(2), discovery="off", drain_file=apilb.directory / "drained")
    apilb.wait_state("ready", *cluster.servers)
    wait_for(lambda: last_good(apilb).exists())
    return apilb


def last_good(apilb):
    return apilb.state_dir / "last-good.yaml"


def command(apilb, *words):
    return apilb.run(*words, *apilb.own_files())


@pytest.mark.parametrize("spoil, cause", [
    (lambda node: node.configure(listen="127.0.0.1:7443"), "must keep 127.0.0.1:6443"),
    (lambda node: node.configure(listen="127.0.0.1:7443", kubeconfig=None, pools=[
        {"name": "other", "listen": "127.0.0.1:6443", "port": 8132}]), "must keep"),
    (lambda node: node.config.write_text(""), "no seed"),
    (lambda node: node.configure(server=None, server_file="/absent"), "no seed"),
], ids=["listen", "another-pool", "emptied", "absent-server-file"])
def test_valid_file_that_would_cut_kubelet_off_is_refused_everywhere(cluster, node, spoil, cause):
    good = last_good(node).read_text()
    spoil(node)
    checked = node.check()
    assert checked.returncode == 2 and cause in checked.stderr and "kubelet.conf" in checked.stderr
    assert not node.reload() and Kubelet(cluster).renew()
    node.stop()
    assert node.check().returncode == 2
    node.start()
    assert Kubelet(cluster).renew() and cause in node.status()["config"]["error"]
    assert last_good(node).read_text() == good


def test_port_is_changed_in_two_steps(cluster, node):
    assert node.reload(listen=["127.0.0.1:7443", "127.0.0.1:6443"])
    replace_file(node.kubeconfig, cluster.kubeconfig(server="https://127.0.0.1:7443"))
    node.configure(listen="127.0.0.1:7443")
    assert node.check().returncode == 0 and node.reload()
    assert Kubelet(cluster, "127.0.0.1:7443").renew()


def test_cluster_port_must_stay_while_kubelet_names_it(cluster, node):
    replace_file(node.kubeconfig, cluster.kubeconfig(server="https://127.0.0.1:7445"))
    node.configure(cluster_port="off")
    checked = node.check()
    assert checked.returncode == 2 and "cluster port, 127.0.0.1:7445, must stay" in checked.stderr
    assert not node.reload() and Kubelet(cluster, "127.0.0.1:7445").renew()
    assert command(node, "check", "--removal").returncode == 3


def test_removal_is_refused_while_admin_conf_names_apilb(cluster, node):
    replace_file(node.kubeconfig, cluster.kubeconfig(server=f"https://{cluster.servers[0]}"))
    node.kubeconfig.with_name("admin.conf").write_text(
        cluster.kubeconfig(server="https://127.0.0.1:7445"))
    refused = command(node, "check", "--removal")
    assert refused.returncode == 3 and "admin.conf" in refused.stderr


def give_kube_proxy(apilb, cluster, tmp_path):
    """From now on, apilb sees a kube-proxy that names the cluster port."""
    replace_file(tmp_path / "lib/kubelet/pods/1/volumes/kubernetes.io~configmap/kube-proxy"
                 "/kubeconfig.conf", cluster.kubeconfig(server="https://127.0.0.1:7445"))
    apilb.prefix = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /var/lib && exec "$@"',
                    str(tmp_path / "lib")]


def test_cluster_port_must_stay_while_kube_proxy_names_it(cluster, apilb, tmp_path):
    give_kube_proxy(apilb, cluster, tmp_path)
    apilb.env["NOTIFY_SOCKET"] = "@absent"
    apilb.kubeconfig.write_text(cluster.kubeconfig(server=f"https://{cluster.up(2)[0]}"))
    apilb.start(server=cluster.servers)
    wait_for(lambda: last_good(apilb).exists())
    assert not apilb.reload(cluster_port="off")
    assert "kube-proxy" in apilb.status()["config"]["error"] and apilb.check().returncode == 2
    refused = command(apilb, "check", "--removal")
    assert refused.returncode == 3 and "adopt --cluster --undo" in refused.stderr


def test_address_that_another_balancer_holds_may_be_dropped(node):
    node.stop()
    with socket.create_server(("127.0.0.1", 6443)):
        assert command(node, "check", "--removal").returncode == 0
        node.start(listen="127.0.0.1:7443")
        assert node.status()["config"]["ok"]


def test_removal_is_refused_until_kubelet_names_another_server(cluster, node):
    refused = command(node, "check", "--removal")
    assert refused.returncode == 3 and "adopt --undo" in refused.stderr
    node.config.write_text("listen: [")
    with node.paused():
        assert command(node, "check", "--removal").returncode == 3
    replace_file(node.kubeconfig, cluster.kubeconfig(server=f"https://{cluster.servers[0]}"))
    assert command(node, "check", "--removal").returncode == 0


@pytest.mark.parametrize("flags", [["--lisen=x"], ["--listen=127.0.0.1:7443"], ["stray"]])
def test_mistake_among_the_service_s_flags_starts_the_last_good_ones(cluster, node, flags):
    node.restart(*flags)
    assert Kubelet(cluster).renew() and not node.status()["config"]["ok"]


@pytest.mark.parametrize("later", [
    {"a_later_key": {"with": ["members"]}}, {"policy": "a-later-policy"},
    {"expect": {"later": 1}}, {"prefer": ["later://x", "nearest"]},
    {"pools": [{"name": "later", "listen": "127.0.0.1:7000", "later_source": 1}]}], ids=str)
def test_rollback_serves_with_what_only_a_later_release_knows(cluster, node, later):
    node.stop()
    node.configure(**later)
    shutil.copy(node.config, last_good(node))
    node.start()
    assert Kubelet(cluster).renew()
    assert node.metric("apilb_config_last_reload_successful") == 0
    assert node.check().returncode == 2


def test_commands_name_a_broken_file_and_go_by_the_daemon_s(cluster, node):
    a, b = cluster.servers
    node.config.write_text("listen: [\n")
    doctor = command(node, "doctor")
    assert doctor.returncode == 2 and "apilb.yaml:" in doctor.stdout and b.address in doctor.stdout
    drain = command(node, "drain", a)
    assert drain.returncode == 0 and "apilb.yaml:" in drain.stderr and node.server(a)["drained"]


@pytest.mark.parametrize("key", ["server_file", "kubeconfig", "drain_file"])
def test_check_refuses_a_file_past_its_limit(node, key):
    large = node.directory / "large"
    large.write_text("# padding\n" * 120_000)
    node.configure(**{key: large})
    checked = node.check()
    assert checked.returncode == 2 and "larger than the limit" in checked.stderr


def test_drain_fails_if_the_daemon_does_not_take_it_up(cluster, node):
    result = command(node, "drain", cluster.servers[0], f"--drain-file={node.directory}/other")
    assert result.returncode == 1 and "has not taken" in result.stderr
    assert "is drained" not in result.stdout


def test_doctor_sees_that_the_daemon_reads_another_kubeconfig(cluster, node):
    (other := node.directory / "other.conf").write_text(cluster.kubeconfig())
    result = command(node, "doctor")
    assert "daemon reads" not in result.stdout
    result = node.run("doctor", *node.own_files(), "--kubeconfig", other)
    assert result.returncode == 1 and f"daemon reads {node.kubeconfig}" in result.stdout


@pytest.mark.parametrize("name", ["servers.json", "last-good.yaml"])
def test_stored_file_that_is_deleted_is_written_again(node, name):
    assert node.reload(discovery="auto")
    wait_for(node.saved_list.exists)
    wait_for(lambda: "auto" in last_good(node).read_text())
    (node.state_dir / name).unlink()
    os.utime(node.kubeconfig)  # or else within a minute
    wait_for((node.state_dir / name).exists)


def test_saved_list_that_can_t_be_read_at_boot_is_read_later(cluster, apilb):
    seed, other = cluster.up(2)
    apilb.start(server=seed)
    wait_for(apilb.saved_list.exists)
    apilb.stop()
    seed.kill()
    apilb.saved_list.rename(aside := apilb.state_dir / "aside")
    apilb.saved_list.mkdir()
    apilb.start()
    apilb.wait_log("ignoring the saved list")
    apilb.saved_list.rmdir()
    aside.rename(apilb.saved_list)
    apilb.wait_state("ready", other)


@pytest.mark.parametrize("port", [6443, 7445])
def test_client_that_takes_every_connection_fails_readyz_and_is_named(node, port):
    assert node.reload(max_connections=5)
    held = [connect(f"127.0.0.1:{port}") for _ in range(6)]
    node.wait_log(r"[56] of the [56] connections .* client with uid 0, such as 127\.0\.0\.1:")
    assert node.get("/readyz")[0] == 503
    for each in held:
        each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        each.close()
    wait_for(lambda: node.get("/readyz")[0] == 200)


@pytest.mark.parametrize("name", ["doctor", "adopt"])
def test_command_ends_cleanly_behind_a_proxy_that_says_nothing(cluster, apilb, name):
    with socket.create_server(("127.0.0.1", 3128)):
        apilb.configure(server=cluster.up(1), proxy="http://localhost:3128")
        assert command(apilb, name).returncode == 1


def test_what_0_2_0_stored_opens_whole(cluster, apilb):
    a, b = cluster.up(2)
    shutil.copytree(SAMPLES, apilb.state_dir, dirs_exist_ok=True)
    apilb.env["NOTIFY_SOCKET"] = "@absent"
    apilb.config.write_text("broken: [")
    apilb.start(f"--drain-file={apilb.state_dir}/drained")
    apilb.wait_listed("file", a, b)
    assert apilb.pool()["policy"] == "round-robin" and apilb.status()["drained"] == [b.host]
    assert Kubelet(cluster).renew()
