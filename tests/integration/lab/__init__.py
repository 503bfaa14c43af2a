"""A throwaway Kubernetes cluster, made of the real programs, in private namespaces.

    with Cluster(directory, apiservers=3) as cluster:
        node = cluster.add_node()
        node.spawn("apilb", [apilb, "--server", cluster.apiservers[0].address])
        node.start_kubelet()
        cluster.apiservers[0].freeze()
        print(node.kubectl("get", "nodes"))

It needs root, and etcd, containerd and the Kubernetes binaries on PATH. The hosts share one bridge
and have no route out: the hub (198.18.0.1) runs etcd, 198.18.0.11 to .14 the apiservers, and nodes
start at .101. With stacked=True, each apiserver's host runs an etcd member instead of the hub.
A namespace lives only as long as its processes, so nothing is left to clean up, and several
clusters can run at once. Each program's output is in DIRECTORY/log/.
"""

from .cluster import Apiserver, Cluster
from .host import Host, LabError, Process
from .node import Node

__all__ = ["Apiserver", "Cluster", "Host", "LabError", "Node", "Process"]
