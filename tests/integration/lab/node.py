"""A worker: a host with its own /etc, /run and /var, on which a real kubelet can run."""

import json
from datetime import datetime
from pathlib import Path

from harness.wait import wait_for

from .client import Client
from .host import Host, Process
from .pki import Pki

KUBELET_CONF = "/etc/kubernetes/kubelet.conf"
KUBELET_SETTINGS_FILE = "/var/lib/kubelet/config.yaml"
LEADER_LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager"
CRI_SOCKET = "/run/containerd/containerd.sock"

# Enough to register and renew a Lease without touching the machine. No pod is ever run.
KUBELET_SETTINGS = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "failCgroupV1": False,
    "failSwapOn": False,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "protectKernelDefaults": True,
    "resolvConf": "",
}

CONTAINERD_SETTINGS = """\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/var/lib/cni-bin"
"""

# The new /run hides the machine's systemd, which kubeadm would ask to restart kubelet. kubelet
# insists on six machine-wide sysctls, so it is shown files that hold the values it wants; the real
# ones, and the cgroups, are read-only.
SYSCTLS = """
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"/run/sysctl/${setting##*/}"
    mount --bind "/run/sysctl/${setting##*/}" "/proc/sys/${setting%=*}"
done
"""
SANDBOX = f"""
for directory in /run /var/lib /var/log /usr/libexec; do mount -t tmpfs tmpfs $directory; done
mkdir /run/etc /run/etc.work /run/sysctl
mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc.work overlay /etc
for directory in /etc/kubernetes /etc/apilb; do
    mkdir -p $directory
    mount -t tmpfs -o mode=755 tmpfs $directory
done
rm -f /etc/resolv.conf
echo nameserver 127.0.0.1 >/etc/resolv.conf
mkdir /var/lib/kubelet
mount --bind -o ro /proc/sys /proc/sys
{SYSCTLS}
for directory in $(findmnt -Rrno TARGET /sys/fs/cgroup); do
    mount -o remount,bind,ro "$directory"
done
"""


class Node(Host):
    """Bare at first. Its clients all dial 127.0.0.1:6443, so start a balancer there."""

    def __init__(self, name: str, ip: str, hub: Host, pki: Pki) -> None:
        super().__init__(name, ip, hub.logs, hub)
        self._pki = pki
        self.shell(SANDBOX)
        pki.issue(name, f"/O=system:nodes/CN=system:node:{name}")
        #: As the administrator, through 127.0.0.1:6443.
        self.client = Client(self, "127.0.0.1", pki.client_context("admin"))
        #: Where the API keeps the Lease that this node's kubelet renews.
        self.lease_path = f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}"

    def write(self, path: str, text: str) -> None:
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_text(text)

    def enrol(self) -> None:
        """Leaves a plain node's credentials in /etc/kubernetes/kubelet.conf, as a join does."""
        self.write(KUBELET_CONF, self._pki.kubeconfig(self.name))

    def kubectl(self, *arguments: str | Path) -> str:
        """As the administrator, through 127.0.0.1:6443."""
        self.write("/run/admin.conf", self._pki.kubeconfig("admin"))
        return self.run(["kubectl", "--kubeconfig=/run/admin.conf", "--cache-dir=/run/kubectl",
                         *arguments])

    def renewed(self, client: Client) -> datetime:
        """When kubelet last renewed its Lease, by its own account."""
        text = client.get(self.lease_path)["spec"]["renewTime"]
        return datetime.strptime(text, "%Y-%m-%dT%H:%M:%S.%f%z")

    def start_controller_manager(self) -> Process:
        """It takes LEADER_LEASE through 127.0.0.1:6443, and exits if it can't renew it for 10 s."""
        self.write("/run/admin.conf", self._pki.kubeconfig("admin"))
        return self.spawn("controller-manager", [
            "kube-controller-manager", "--kubeconfig=/run/admin.conf", "--secure-port=0",
            "--controllers=tokencleaner"])

    def start_containerd(self) -> None:
        if self.path(CRI_SOCKET).exists():
            return
        self.write("/run/containerd.toml", CONTAINERD_SETTINGS)
        self.spawn("containerd", ["containerd", "--config=/run/containerd.toml"])
        wait_for(self.path(CRI_SOCKET).exists, "containerd to listen")

    def start_kubelet(self, lease_seconds: int = 40) -> Process:
        """After enrol(). It renews its Lease every quarter of `lease_seconds`."""
        self.write(KUBELET_SETTINGS_FILE,
                   json.dumps({**KUBELET_SETTINGS, "nodeLeaseDurationSeconds": lease_seconds}))
        return self.spawn_kubelet()

    def spawn_kubelet(self, *flags: str) -> Process:
        """Runs kubelet on the files that are there, as kubeadm's systemd drop-in does."""
        self.start_containerd()
        return self.spawn("kubelet", ["kubelet", f"--node-ip={self.ip}", *flags,
                                      "--enforce-node-allocatable=",
                                      f"--container-runtime-endpoint=unix://{CRI_SOCKET}",
                                      f"--config={KUBELET_SETTINGS_FILE}",
                                      f"--kubeconfig={KUBELET_CONF}"])
