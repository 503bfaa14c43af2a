"""How long traffic pauses in a restart under systemd, on an empty node and on a full one."""

import contextlib
import functools
import re
import tempfile
import time
from pathlib import Path

from harness.clients import Repeating, connect, receive
from harness.network import private_network
from harness.server import Server
from system.box import booted
from system.service import UNITS, Service

from .figures import Report, Sample, Table, interleave, median, number
from .rig import Setup

PODS = "/var/lib/kubelet/pods"
MOUNTS = 500
# The settings that change mounts, beyond those that DynamicUser= implies.
OWN_MOUNTS = r"(?m)^(Protect(?!System)\w+|PrivateDevices|Bind\w+)=.*\n"


def _pause(service: Service, unit: str) -> Sample:
    """The longest round trip on one connection."""
    def trip() -> float:
        start = time.monotonic()
        client.sendall(b"x")
        assert receive(client, 1) == b"x"
        return time.monotonic() - start

    service.box.write(f"{UNITS}/apilb.service", unit)
    service.box.run("systemctl", "daemon-reload")
    with connect() as client, Repeating(trip, pause=0.001) as trips:
        trips.wait_more(1)
        service.restart()
        trips.wait_more(2)
    return {"ms": max(trips.results) * 1000}


def run(setup: Setup) -> Report:
    table = Table("restart", [f"Mounts in {PODS}", "apilb.service (ms)", "DynamicUser= alone (ms)",
                              "Pods' volumes hidden (ms)"])
    with private_network() as network, tempfile.TemporaryDirectory() as scratch, \
            booted(Path(scratch)) as box, contextlib.ExitStack() as stack:
        network.sysctl("unix.max_dgram_qlen", 512)
        server, service = Server("192.0.2.11"), Service(box, Path(scratch))
        server.start()
        stack.callback(server.kill)
        service.install(Path(setup.apilb.binary))
        service.start(server=server, probe="tcp")
        shipped = box.run("cat", f"{UNITS}/apilb.service")
        units = {"shipped": shipped, "plain": re.sub(OWN_MOUNTS, "", shipped),
                 "hidden": f"{shipped}[Service]\nInaccessiblePaths=-{PODS}\n"}
        for mounts in 0, MOUNTS:
            service.add_pod_volumes(mounts)
            samples = interleave({name: functools.partial(_pause, service, unit)
                                  for name, unit in units.items()}, min(setup.rounds, 9))
            table.rows.append(
                [str(mounts), *(number(median(samples[name], "ms")) for name in units)])
    return Report(table)
