"""The longest gap between a real kubelet's Lease renewals when its apiserver fails.

    sudo env PATH="$PATH" PYTHONPATH=tests/integration python3 tests/bench/lease_gap.py APILB

kubelet and apilb have their default settings, so the normal gap is 10 s. Each fault strikes just
before a renewal, which is the worst moment: that request is the one left waiting.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from harness.daemon import Apilb
from harness.wait import wait_for
from lab import Cluster
from lab.node import KUBELET_CONF

FAULTS = ("none", "kill", "freeze", "blackhole", "lose_etcd")
RENEWAL_SECONDS = 10


def longest_gap(cluster: Cluster, fault: str) -> float:
    cluster.heal()
    node = cluster.add_node()
    node.enrol()
    addresses = [server.address for server in cluster.apiservers]
    apilb = Apilb(cluster.directory / node.name, node.prefix, node.namespace)
    apilb.start(server=addresses, kubeconfig=KUBELET_CONF)
    try:
        apilb.wait_state("ready", *addresses)
        node.start_kubelet()
        wait_for(lambda: cluster.healthy().client.answers(node.lease_path), "the Lease")
        load = {address: int(entry["connections"]) for address, entry in apilb.servers().items()}
        witness, _, victim = sorted(cluster.apiservers, key=lambda server: load[server.address])
        assert apilb.pool()["connected"] == 1, "kubelet is on more than one server"

        # kubelet stamps a Lease before it sends it, so this times each one's arrival instead.
        def next_renewal() -> float:
            last = node.renewed(witness.client)
            wait_for(lambda: node.renewed(witness.client) != last, "a renewal", timeout=120)
            return time.monotonic()

        times = [next_renewal()]
        time.sleep(RENEWAL_SECONDS - 0.3)
        if fault != "none":
            getattr(victim, fault)()
        times += [next_renewal(), next_renewal()]
        return max(later - earlier for earlier, later in zip(times, times[1:]))
    finally:
        apilb.stop()
        node.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("apilb", help="the binary to measure")
    parser.add_argument("--rounds", type=int, default=1, help="about 4 minutes each")
    arguments = parser.parse_args()
    os.environ["APILB"] = arguments.apilb

    print("| Fault | Longest gap in each round (s) |\n|---|---|")
    with tempfile.TemporaryDirectory() as directory, Cluster(Path(directory)) as cluster:
        for fault in FAULTS:
            gaps = [f"{longest_gap(cluster, fault):.1f}" for _ in range(arguments.rounds)]
            print(f"| {fault} | {', '.join(gaps)} |", flush=True)


if __name__ == "__main__":
    main()
