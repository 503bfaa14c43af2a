"""What was written against an earlier release keeps working.

tests/samples/releases/VERSION lists that release's interface, one fact a line, as observe() saw it.
Every fact must still hold. To record a new release, run this file against its binary with
APILB_RECORD=tests/samples/releases/VERSION. Never edit a recorded list.
"""

import os
import re
import shutil
from pathlib import Path

from harness.clients import Stream, whoami
from harness.pki import replace_file
from harness.wait import wait_for

RELEASES = Path(__file__).parents[2] / "samples" / "releases"
JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array",
              dict: "object"}
# Labels whose values are words of the interface, and not addresses or names.
ENUMERATED = {"state", "reason", "kind", "result", "source", "mode", "le"}
WORDS = {"discovery": "auto off", "policy": "least-conn round-robin random sticky",
         "probe": "readyz tcp http://:1/ https://:1/", "prefer": "nearest", "rebalance": "off",
         "manifest-dir": "off", "admin": "off", "proxy": "env", "log-format": "text json",
         "log-level": "debug info warning error"}
COMMANDS = ["--help", "-h", "--version", "no-such-command", "--no-such-flag", "status",
            "status --json", "status --admin 127.0.0.1:6449", "status --no-such-flag",
            "wait --timeout 1s", "wait --timeout 1s --admin 127.0.0.1:6449", "wait --timeout x",
            "reload", "reload --pid x"]


def configuration(apilb):
    """Flags, keys and the words that keys take."""
    for flag in re.findall(r"^  (--[a-z-]+)", apilb.run("--help").stdout, re.M):
        if "needs a value" in apilb.check(flag).stderr:
            yield f"flag {flag}"
    for key, words in WORDS.items():
        for word in words.split():
            if apilb.run("check", "--server=192.0.2.11", *apilb.own_files(),
                         f"--{key}={word}").returncode == 0:
                yield f"value {key} {word}"

    # The canonical form names every key, and loading it shows that each is still read.
    apilb.configure(server="192.0.2.11", pools=[{"name": "a", "listen": "127.0.0.1:1", "port": 1}])
    canonical = apilb.check().stdout
    apilb.config.write_text(canonical)
    assert apilb.check().stdout == canonical
    path = []
    for indent, key in re.findall(r"^([ -]*)([a-z][a-z-]*):(?= |$)", canonical, re.M):
        path = [entry for entry in path if entry[0] < len(indent)] + [(len(indent), key)]
        yield "key " + ".".join(name for _, name in path)


def exit_statuses(apilb, when):
    for command in COMMANDS:
        yield f"exit {when}: {command} = {apilb.run(*command.split()).returncode}"
    for command in ("check", "doctor"):
        yield f"exit {when}: {command} = {apilb.run(command, *apilb.own_files()).returncode}"


def fields(value, path=""):
    if value is not None:
        yield f"status {path or '.'} = {JSON_TYPES[type(value)]}"
    if isinstance(value, dict):
        for key, item in value.items():
            yield from fields(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from fields(item, f"{path}[]")


def admin_pages(apilb, when):
    for route in ("/livez", "/readyz", "/status", "/metrics", "/no-such-page"):
        yield f"route {when}: {route} = {apilb.get(route)[0]}"
    yield from fields(apilb.status())
    for name, kind in re.findall(r"^# TYPE (\w+) (\w+)", apilb.get("/metrics")[1], re.M):
        yield f"metric {name} = {kind}"
    for name, labels, _ in apilb.metrics():
        yield f"labels {name} = {','.join(sorted(labels))}".rstrip()
        yield from (f"series {name} {key}:{labels[key]}" for key in ENUMERATED & set(labels))


def observe(apilb, cluster):
    """Takes apilb through states in which every status field has a value."""
    yield from configuration(apilb)
    server, = cluster.up(1)
    apilb.configure(server=server, pools=None, expect={"minimum": 1})
    yield from exit_statuses(apilb, "stopped")

    apilb.start()
    apilb.wait_mode("poll")
    apilb.wait_state("ready", server)
    assert whoami() == Stream().server
    yield from exit_statuses(apilb, "healthy")
    yield from admin_pages(apilb, "healthy")

    server.kill()
    bad = replace_file(apilb.directory / "bad", "not valid")
    apilb.stop()
    apilb.start(server=[server, "localhost:1"], pools=[{
        "name": "extra", "listen": "127.0.0.1:7443", "port": 9345, "expect": {"file": bad}}],
        server_file=replace_file(apilb.directory / "servers", ""))
    for path in (apilb.kubeconfig, apilb.directory / "servers"):
        replace_file(path, "{ not valid")
    shutil.copy(RELEASES.parent / "kube-apiserver.yaml", apilb.manifest_dir)
    assert not apilb.reload(policy="no-such-policy")
    apilb.wait_state("unready", server, "127.0.0.1:1")
    wait_for(lambda: apilb.status()["credentials"]["error"] and apilb.pool()["seed_error"]
             and apilb.pool()["discovery"]["error"] and apilb.pool("extra")["listen_error"],
             "every error to show")
    yield from exit_statuses(apilb, "failing")
    yield from admin_pages(apilb, "failing")


def test_interface_of_every_release_still_holds(apilb, cluster, dns):
    today = set(observe(apilb, cluster))
    if record := os.environ.get("APILB_RECORD"):
        Path(record).write_text("".join(f"{fact}\n" for fact in sorted(today)))
    releases = sorted(RELEASES.iterdir())
    assert releases
    for release in releases:
        recorded = set(release.read_text().splitlines())
        assert sorted(recorded - today) == [], f"lost since {release.name}"
        # A fact with " = " has one value: a second type or set of labels breaks a reader too.
        subjects = {fact.partition(" =")[0] for fact in recorded if " =" in fact}
        changed = [fact for fact in today - recorded if fact.partition(" =")[0] in subjects]
        assert changed == [], f"changed since {release.name}"
