"""What a proxy costs for being there: at rest, for held connections, to start, and at scale."""

import contextlib
import functools
import struct
import time
from collections.abc import Callable

from harness.clients import connect, receive
from harness.wait import PATIENCE

from .figures import Report, Sample, Samples, Table, interleave, median, number, ratio, verdict
from .proxies import HAPROXY_TUNINGS, NGINX_TUNINGS, TUNED_HAPROXY, Proxy, Running
from .rig import Rig, Setup, open_rig
from .traffic import SECONDS, WORKS, per_unit

MIB = 1024 * 1024
FEW, MANY = 500, 5000
SETTLE_SECONDS = 3
# One standby-interval and one discovery-interval, so that every window holds the same work.
WINDOW_SECONDS, WINDOWS = 10, 4
# tcpload's header, asking for one byte.
REQUEST = struct.pack("=16x8s3Q", b"tcpload", 48, 1, 48)


def _hold(connections: int) -> str:
    return f"hold -c {connections} -q 2048 -r 2048"


def _resting(setup: Setup, field: dict[str, tuple[Proxy, int]]) -> Samples:
    """Each proxy has so many servers and one quiet connection. All rest at once."""
    with contextlib.ExitStack() as stack:
        running = {}
        for name, (proxy, servers) in field.items():
            rig = stack.enter_context(open_rig(setup, servers))
            running[name] = stack.enter_context(proxy.running(rig.site))
            stack.enter_context(rig.client(_hold(1))).result()
        time.sleep(SETTLE_SECONDS)
        samples: Samples = {name: [] for name in field}
        for _ in range(WINDOWS):
            before = {name: (each.cpu_microseconds(), each.wakeups())
                      for name, each in running.items()}
            time.sleep(WINDOW_SECONDS)
            for name, each in running.items():
                samples[name].append({
                    "cpu": (each.cpu_microseconds() - before[name][0]) / WINDOW_SECONDS,
                    "wakeups": (each.wakeups() - before[name][1]) / WINDOW_SECONDS,
                    "mib": each.resident_bytes() / MIB, "pss": each.proportional_bytes() / MIB})
    return samples


def _alone(rig: Rig, proxy: Proxy) -> Sample:
    """Two apilbs at once would divide the PSS of their libraries, by their numbers of processes."""
    with proxy.running(rig.site) as running, rig.client(_hold(1)) as client:
        client.result()
        time.sleep(WINDOW_SECONDS)
        return {"pss": running.proportional_bytes() / MIB}


def _against(setup: Setup, other: Proxy) -> list[str]:
    with open_rig(setup) as rig:
        samples = interleave({proxy.name: functools.partial(_alone, rig, proxy)
                              for proxy in (setup.apilb, other)}, 3)
    ours, theirs = samples.values()
    growth = ratio(ours, theirs, "pss")
    return [f"PSS at rest, alone (MiB); {growth} times the other apilb's",
            number(median(ours, "pss")), "", "", "", verdict("1.1 times", growth.median <= 1.1)]


def _held(rig: Rig, proxy: Proxy, connections: int) -> Sample:
    with proxy.running(rig.site) as running:
        rig.load(running, "churn -t 0.01")  # pages in the code
        before = running.resident_bytes()
        with rig.client(_hold(connections)) as client:
            client.result()
            return {"bytes": (running.resident_bytes() - before) / connections}


def _first_reply(rig: Rig, proxy: Proxy) -> Sample:
    command = proxy.command(rig.site)
    start = time.monotonic()
    with proxy.spawned(command, rig.site):
        while time.monotonic() < start + PATIENCE:
            with contextlib.suppress(ConnectionRefusedError), connect() as client:
                client.sendall(REQUEST)
                if not receive(client, 1):
                    break
                return {"ms": (time.monotonic() - start) * 1000}
            time.sleep(0.0001)
        raise RuntimeError("the first client was not served")


def footprint(setup: Setup) -> Report:
    table = Table("footprint", ["Measure", "apilb", "HAProxy", "nginx", "÷ HAProxy", "Target"])

    def add(title: str, samples: Samples, key: str, target: str = "", met: bool = True,
            ours: str = "apilb") -> None:
        table.rows.append([
            title, *(number(median(samples[name], key)) for name in (ours, "HAProxy", "nginx")),
            str(ratio(samples[ours], samples["HAProxy"], key)), target and verdict(target, met)])

    field: dict[str, Proxy] = {
        "apilb": setup.apilb, "HAProxy": HAPROXY_TUNINGS[0], "nginx": NGINX_TUNINGS[0]}
    at_rest = field | {"HAProxy": TUNED_HAPROXY}
    if setup.static:
        at_rest["static"] = setup.static
    rest = _resting(setup, {name: (proxy, 3) for name, proxy in at_rest.items()})
    for name, title, limit in ("apilb", "", 8.5), ("static", ", static binary", 5.5):
        if name in rest:
            add(f"RSS at rest{title} (MiB)", rest, "mib", f"{limit} MiB",
                median(rest[name], "mib") <= limit, name)
    add("PSS at rest (MiB)", rest, "pss")
    if setup.other:
        table.rows.append(_against(setup, setup.other))
    add("CPU at rest (µs a second)", rest, "cpu", "0.1 × HAProxy",
        ratio(rest["apilb"], rest["HAProxy"], "cpu").median <= 0.1)
    add("Wake-ups a second at rest", rest, "wakeups")

    def compare(measure: Callable[[Proxy], Sample], rounds: int) -> Samples:
        return interleave({name: functools.partial(measure, proxy)
                           for name, proxy in field.items()}, rounds)

    with open_rig(setup, connections=MANY + 100) as rig:
        for count in FEW, MANY:
            held = compare(functools.partial(_held, rig, connections=count), 3)
            add(f"Bytes for each of {count:,} held connections", held, "bytes", "1,000 bytes",
                median(held["apilb"], "bytes") <= 1000)
    with open_rig(setup) as rig:
        starts = compare(functools.partial(_first_reply, rig), setup.rounds)
        add("From exec to the first reply (ms)", starts, "ms", "1 × HAProxy",
            ratio(starts["apilb"], starts["HAProxy"], "ms").median < 1)
    return Report(table)


def _cost(rig: Rig, proxy: Running, name: str) -> Sample:
    return per_unit(rig.load(proxy, f"{WORKS[name].arguments} -t {SECONDS}"), WORKS[name].unit)


def scale(setup: Setup) -> Report:
    table = Table("scale", ["Change", "Measure", "Before", "After", "Ratio", "Target"])

    def add(change: str, title: str, samples: Samples, key: str, limit: float) -> None:
        before, after = samples["before"], samples["after"]
        found = ratio(after, before, key)
        table.rows.append([change, title, number(median(before, key)), number(median(after, key)),
                           str(found), verdict(f"{limit:g}", found.median <= limit)])

    def add_traffic(change: str, sizes: dict[str, tuple[int, int]]) -> None:
        with contextlib.ExitStack() as stack:
            sides = {}
            for side, (servers, held) in sizes.items():
                rig = stack.enter_context(open_rig(setup, servers))
                sides[side] = rig, stack.enter_context(setup.apilb.running(rig.site))
                stack.enter_context(rig.client(_hold(held))).result()
            # "The same" allows for the noise of a ratio.
            for name, limit in ("trip", 1.05), ("connect", 10):
                samples = interleave({side: functools.partial(_cost, *pair, name)
                                      for side, pair in sides.items()}, setup.rounds)
                add(change, f"CPU for a {WORKS[name].unit} (µs)", samples, "cpu", limit)

    change = "10 to 100 servers"
    rest = _resting(setup, {"before": (setup.apilb, 10), "after": (setup.apilb, 100)})
    add(change, "RSS at rest (MiB)", rest, "mib", 10)
    add(change, "CPU at rest (µs a second)", rest, "cpu", 10)
    add_traffic(change, {"before": (10, 1), "after": (100, 1)})
    add_traffic(f"{FEW} to {MANY:,} connections", {"before": (3, FEW), "after": (3, MANY)})
    return Report(table)
