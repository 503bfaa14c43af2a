"""A real `kubeadm join`, and what it expects to find in the cluster."""

import json

from harness.wait import wait_for

from .cluster import Cluster
from .host import LabError, Process, kubernetes_minor
from .node import CRI_SOCKET, KUBELET_SETTINGS, Node

TOKEN = "abcdef.0123456789abcdef"


def bootstrap(cluster: Cluster, endpoint: str = "127.0.0.1:6443") -> Process:
    """Leaves in the cluster what `kubeadm init --control-plane-endpoint ENDPOINT` does: a token,
    its RBAC and cluster-info. Returns the controller manager, which signs certificates."""
    first = cluster.apiservers[0]
    api_version = f"kubeadm.k8s.io/{'v1beta4' if kubernetes_minor() >= 31 else 'v1beta3'}"
    settings = cluster.directory / "kubeadm.yaml"
    settings.write_text("\n---\n".join(map(json.dumps, [
        {"apiVersion": api_version, "kind": "InitConfiguration",
         "bootstrapTokens": [{"token": TOKEN}],
         "localAPIEndpoint": {"advertiseAddress": first.ip},
         "nodeRegistration": {"name": first.host.name, "criSocket": f"unix://{CRI_SOCKET}"}},
        {"apiVersion": api_version, "kind": "ClusterConfiguration",
         "kubernetesVersion": first.host.run(["kubeadm", "version", "-o", "short"]).strip(),
         "controlPlaneEndpoint": endpoint, "certificatesDir": str(cluster.pki.directory)},
        KUBELET_SETTINGS])))

    # Older versions of kubeadm wait for this node, to annotate it.
    cluster.kubectl("apply", "--filename=-", stdin=json.dumps({
        "apiVersion": "v1", "kind": "Node", "metadata": {
            "name": first.host.name, "labels": {"kubernetes.io/hostname": first.host.name}}}))

    # cluster-info is a copy of the cluster in the kubeconfig that kubeadm is given.
    kubeconfig = cluster.directory / "kubeadm.conf"
    kubeconfig.write_text(cluster.pki.kubeconfig("admin", f"https://{endpoint}"))
    for phase in (["bootstrap-token"], ["upload-config", "all"]):
        first.host.run(["kubeadm", "init", "phase", *phase, "--config", settings,
                        "--kubeconfig", kubeconfig])

    return cluster.hub.spawn("controller-manager", [
        "kube-controller-manager", "--secure-port=0", "--leader-elect=false",
        "--controllers=bootstrapsigner,csrapproving,csrsigning",
        f"--kubeconfig={cluster.admin_kubeconfig}", f"--master=https://{first.address}",
        f"--cluster-signing-cert-file={cluster.pki.ca}",
        f"--cluster-signing-key-file={cluster.pki.directory}/ca.key"])


def join(cluster: Cluster, node: Node, endpoint: str = "127.0.0.1:6443") -> Process:
    """After bootstrap(). The node has no init system, so this starts kubelet when kubeadm would
    have had that done, and returns it."""
    node.start_containerd()
    kubeadm = node.spawn("kubeadm", [
        "kubeadm", "join", endpoint, "--token", TOKEN, "--ignore-preflight-errors=all",
        "--discovery-token-ca-cert-hash", cluster.pki.ca_hash()])

    def wants_kubelet() -> bool:
        kubeadm.check_running()
        return "Starting the kubelet" in kubeadm.output()
    wait_for(wants_kubelet, "kubeadm to configure kubelet", timeout=90)
    kubelet = node.spawn_kubelet("--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf")
    if kubeadm.popen.wait(120) != 0:
        raise LabError(f"kubeadm join failed:\n{kubeadm.output()}")
    return kubelet
