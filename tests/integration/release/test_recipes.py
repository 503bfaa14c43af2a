"""conf/recipes, filled in as their comments say, on a box."""

import json
import subprocess

import pytest
import yaml

from harness.clients import whoami
from harness.wait import wait_equal
from release.files import VERSION, merge_sysext, names, prepare_sysext, released, sha256
from system.service import ROOT

# Only the seed directory is read: no metadata service, and no disk.
CLOUD_CONFIG = {
    "datasource_list": ["NoCloud"], "datasource": {"NoCloud": {"fs_label": None}},
    "network": {"config": "disabled"}, "system_info": {"distro": "debian"},
    "cloud_init_modules": ["write-files"], "cloud_config_modules": ["runcmd"],
    "cloud_final_modules": ["scripts-user"]}
SEED = "/var/lib/cloud/seed/nocloud"
KUBELET_CONF = "/etc/kubernetes/kubelet.conf"


def recipe(name, site, checksum):
    text = (ROOT / "conf/recipes" / name).read_text()
    for old, new in [("https://files.example.com", site), ("VERSION", VERSION),
                     ("SHA256_X86_64", checksum), ("SHA256_AARCH64", checksum),
                     (names("x86_64")["tar.gz"], released("tar.gz").name),
                     (names("x86_64")["raw"], released("raw").name)]:
        text = text.replace(old, new)
    assert site in text and "example.com" not in text
    return text


def boot_cloud_init(box, user_data):
    """Validates the user data, and runs the stages of a boot. Returns whether the last passed."""
    files = ROOT / "build/sysroot/cloud-init/usr"
    assert files.is_dir(), "scripts/test release unpacks cloud-init"
    box.run("rm", "-rf", "/etc/cloud", "/var/lib/cloud")
    box.run("tar", "-x", "-C", "/usr", data=tar_of(files))
    box.write("/etc/cloud/cloud.cfg", json.dumps(CLOUD_CONFIG))
    box.write(f"{SEED}/meta-data", "instance-id: box\n")
    box.write(f"{SEED}/user-data", user_data)
    assert box.run("ip", "route", "show", "default") == ""
    box.run("cloud-init", "schema", "--config-file", f"{SEED}/user-data")
    for stage in (["init", "--local"], ["init"], ["modules", "--mode=config"]):
        box.run("cloud-init", *stage)
    status, output = box.attempt("cloud-init", "modules", "--mode=final")
    print(output)
    return status == 0


def tar_of(directory):
    return subprocess.check_output(["tar", "-c", "--owner=0", "--group=0", "-C", directory, "."])


def cluster_api_user_data(text, join):
    """What Cluster API's bootstrap provider makes of the template, with `join` for kubeadm."""
    template = yaml.safe_load(text)
    assert template["kind"] == "KubeadmConfigTemplate"
    spec = template["spec"]["template"]["spec"]
    assert set(spec) == {"files", "preKubeadmCommands", "postKubeadmCommands"}
    return "#cloud-config\n" + yaml.safe_dump({
        "write_files": spec["files"],
        "runcmd": [*spec["preKubeadmCommands"], join, *spec["postKubeadmCommands"]]})


def test_cloud_init(bare, cluster, site):
    servers = cluster.up(3)
    assert boot_cloud_init(bare.box, recipe("cloud-init.yaml", site, sha256(released("tar.gz"))))
    assert bare.show("UnitFileState") == "enabled"
    bare.wait_listed("seed", *servers)
    assert whoami() in map(str, servers)


def test_cluster_api(bare, cluster, site):
    box, servers = bare.box, cluster.up(2)
    joined = yaml.safe_load(cluster.kubeconfig())
    joined["clusters"][0]["cluster"]["server"] = f"https://{servers[0]}"
    box.write("/run/joined", yaml.safe_dump(joined))
    box.add_unit("kubelet.service", "[Service]\nExecStart=/bin/sleep infinity\n")
    text = recipe("cluster-api.yaml", site, sha256(released("tar.gz")))
    join = f"install -D /run/joined {KUBELET_CONF}"
    assert boot_cloud_init(box, cluster_api_user_data(text, join))

    joined["clusters"][0]["cluster"].update({"server": "https://127.0.0.1:6443",
                                             "tls-server-name": "kubernetes"})
    assert yaml.safe_load(box.run("cat", KUBELET_CONF)) == joined
    assert box.show("kubelet.service", "SubState") == "running"
    bare.wait_listed("cluster", *servers)


@pytest.mark.parametrize("name", ["cloud-init.yaml", "cluster-api.yaml"])
def test_download_with_another_checksum_is_not_unpacked(bare, site, name):
    text = recipe(name, site, "0" * 64)
    if name == "cluster-api.yaml":
        text = cluster_api_user_data(text, "true")
    assert not boot_cloud_init(bare.box, text)
    assert bare.box.exists("/run/apilb.tar.gz") and not bare.box.exists("/usr/local/sbin/apilb")


def test_butane(bare, cluster, site):
    """Does what Ignition would with each entry, and then what Flatcar does at boot."""
    box, servers = bare.box, cluster.up(3)
    config = yaml.safe_load(recipe("flatcar.bu", site, sha256(released("raw"))))
    storage = config.pop("storage")
    assert config == {"variant": "flatcar", "version": "1.0.0"}
    assert set(storage) == {"files", "links"}
    prepare_sysext(box)
    for file in storage["files"]:
        contents = file["contents"]
        if "inline" in contents:
            box.write(file["path"], contents["inline"], file["mode"])
        else:
            box.write(file["path"], b"", file["mode"])
            box.run("curl", "--fail", "--output", file["path"], contents["source"])
            checksum = box.run("sha256sum", file["path"]).split()[0]
            assert contents["verification"] == {"hash": f"sha256-{checksum}"}
    for link in storage["links"]:
        box.run("mkdir", "-p", link["path"].rpartition("/")[0])
        box.run("ln", "-s", link["target"], link["path"])
    merge_sysext(box)
    wait_equal(lambda: bare.show("SubState"), "running")
    assert whoami() in map(str, servers)
