"""Further pools: konnectivity, Services, and how many servers there should be."""

from contextlib import closing

import pytest

from harness.clients import streams_to, wait_served_by, was_reset, whoami
from harness.cluster import LEASES, SYSTEM_SLICES, Cluster, endpoint_slice, lease
from harness.daemon import QUICK_PROBES
from harness.konnectivity import AGENTS, Agent, TunnelServer
from harness.pki import replace_file
from harness.wait import holds, wait_equal, wait_for

POOL = "konnectivity"
SELECTOR = "kube-system/k8s-app=konnectivity-server"
SERVICE = "kube-system/konnectivity-server"


@pytest.fixture
def tunnels(cluster, serve):
    """A konnectivity server beside each of three apiservers."""
    return [serve(TunnelServer(server.host)) for server in cluster.up(3)]


@pytest.fixture
def start(cluster, apilb):
    """Starts apilb with a konnectivity pool that has these keys."""
    def start_with(**keys):
        pool = {"name": POOL, "listen": AGENTS, "probe": "http://:8134/healthz", **QUICK_PROBES}
        apilb.start(server=cluster.servers[0], pools=[{**pool, **keys}])

    return start_with


@pytest.fixture
def agent(apilb, start, tunnels):
    """An agent that has dialled once for each server."""
    start(port=8132)
    apilb.wait_state("ready", *tunnels, pool=POOL)
    made = Agent()
    for _ in tunnels:
        made.dial()
    return made


def put_service(cluster, name, servers, service="konnectivity-server"):
    cluster.put_slice(endpoint_slice(
        [server.host for server in servers], {"health": 8134, "agent": 8132}, name, service))


def test_agent_reaches_n_servers_in_n_dials_and_a_new_one_next(
        cluster, apilb, serve, tunnels, agent):
    assert set(agent.tunnels) == set(map(str, tunnels))
    before = list(agent.tunnels.values())
    for _ in range(4):
        agent.dial()  # as --sync-forever does
    new = serve(TunnelServer("192.0.2.14"))
    cluster.up(1)
    apilb.wait_state("ready", new, pool=POOL)
    assert agent.dial() == new.address
    for tunnel in before:
        tunnel.check()


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_failed_tunnel_server_loses_only_its_own_tunnels(cluster, apilb, tunnels, agent, fault):
    failed, *others = tunnels
    streams = streams_to(*cluster.servers)
    getattr(failed, fault)()
    assert was_reset(agent.tunnels[failed.address].socket)
    for stream in streams + [agent.tunnels[server.address] for server in others]:
        stream.check()
    failed.kill()
    failed.start()
    apilb.wait_state("ready", failed, pool=POOL)
    assert agent.dial() == failed.address


def test_pools_keep_their_own_health_and_counts(cluster, apilb, tunnels, agent):
    cluster.servers[0].readyz = 500
    apilb.wait_state("unready", cluster.servers[0])
    assert [server["connections"] for server in apilb.servers().values()] == [0, 0, 0]
    assert [(server["state"], server["connections"])
            for server in apilb.servers(POOL).values()] == [("ready", 1)] * 3


def test_port_pool_follows_the_saved_list_when_every_apiserver_is_down(
        cluster, apilb, tunnels, agent):
    wait_for(apilb.saved_list.exists)
    apilb.stop()
    cluster.close()
    apilb.start()
    apilb.wait_state("ready", *tunnels, pool=POOL)


@pytest.mark.parametrize("key", ["server", "server_file"])
def test_pool_takes_its_own_seeds_or_file(cluster, apilb, serve, start, tmp_path, key):
    cluster.up(1)
    own = serve(TunnelServer("198.51.100.11"))
    start(**{key: own if key == "server" else replace_file(tmp_path / "tunnels", f"{own}\n")})
    assert whoami(AGENTS) == own.address
    assert set(apilb.servers(POOL)) == {own.address}


@pytest.mark.parametrize("port", ["agent", "8132"])
def test_service_pool_joins_its_slices_and_follows_them(cluster, apilb, start, tunnels, port):
    a, b, c = tunnels
    cluster.allowed.add(SYSTEM_SLICES)
    put_service(cluster, "first", [a])
    put_service(cluster, "second", [b])
    put_service(cluster, "unrelated", [c], service="metrics-server")
    start(service=f"{SERVICE}:{port}")
    apilb.wait_listed("cluster", a, b, pool=POOL)
    apilb.wait_mode("watch", pool=POOL)
    streams = streams_to(a, b, address=AGENTS)
    put_service(cluster, "second", [b, c])
    apilb.wait_listed("cluster", a, b, c, pool=POOL)
    cluster.delete_slice("first")
    apilb.wait_listed("cluster", b, c, pool=POOL)
    wait_served_by(b, c, address=AGENTS)
    for stream in streams:
        stream.check()


def test_service_without_rbac_is_reported_once_and_works_when_granted(
        cluster, apilb, start, tunnels):
    put_service(cluster, "only", tunnels)
    start(service=f"{SERVICE}:agent")
    wait_for(lambda: "403" in str(apilb.pool(POOL)["discovery"]["error"]))
    wait_for(lambda: len(cluster.asked(SYSTEM_SLICES)) >= 3)
    assert len(apilb.log_lines(f"{POOL}.*403")) == 1
    whoami()
    cluster.allowed.add(SYSTEM_SLICES)
    apilb.wait_state("ready", *tunnels, pool=POOL)


def expected(apilb):
    return apilb.pool(POOL)["expected"]


def test_only_unexpired_leases_with_the_label_are_counted(cluster, apilb, start, tunnels):
    cluster.allowed.add(LEASES)
    cluster.leases = [lease("renewed"), lease("acquired", stamp="acquireTime"),
                      lease("expired", age=31, duration=30), lease("foreign", app="kube-dns")]
    start(port=8132, expect={"leases": SELECTOR})
    wait_equal(lambda: expected(apilb), 2)
    cluster.leases.append(lease("new"))
    wait_equal(lambda: expected(apilb), 3)


def test_server_without_a_tunnel_is_visible_and_a_falling_count_closes_nothing(
        cluster, apilb, start, tunnels):
    def counts():
        return [apilb.metric(f"apilb_servers_{kind}", pool=POOL)
                for kind in ("expected", "usable", "connected")]

    cluster.allowed.add(LEASES)
    cluster.leases = [lease(f"server-{index}") for index in range(4)]
    start(port=8132, expect={"leases": SELECTOR})
    wait_equal(counts, [4, 3, 0])
    streams = streams_to(*tunnels[:2], address=AGENTS)
    wait_equal(counts, [4, 3, 2])
    del cluster.leases[1:]
    wait_equal(counts, [1, 3, 2])
    holds(lambda: all(stream.is_open for stream in streams), 1)


def test_leases_without_rbac_fall_back_to_the_minimum_with_one_warning(
        cluster, apilb, start, tunnels):
    start(port=8132, expect={"leases": SELECTOR, "minimum": 2})
    wait_for(lambda: len(cluster.asked(LEASES)) >= 3)
    assert expected(apilb) == 2 and "403" in apilb.pool(POOL)["expect_error"]
    assert len(apilb.log_lines("(?i)lease.*403")) == 1
    whoami(AGENTS)


def test_count_file_may_appear_change_and_break(apilb, start, tunnels, tmp_path):
    path = tmp_path / "konnectivity/server-count"
    start(port=8132, expect={"file": path, "minimum": 1})
    assert expected(apilb) == 1
    for count, wanted in (3, 3), (0, 1), (5, 5), (2, 2):
        replace_file(path, f"{count}\n")
        wait_equal(lambda: expected(apilb), wanted)
    replace_file(path, "many\n")
    assert str(path) in wait_for(lambda: apilb.pool(POOL)["expect_error"])


def test_service_of_a_cluster_that_the_node_has_left_is_forgotten(cluster, apilb, start, tunnels):
    cluster.allowed.add(SYSTEM_SLICES)
    put_service(cluster, "one", tunnels)
    start(service=f"{SERVICE}:agent")
    apilb.wait_state("ready", *tunnels, pool=POOL)
    apilb.kubeconfig.unlink()
    apilb.wait_mode("waiting")
    assert len(apilb.servers(POOL)) == 3
    with closing(Cluster()) as other:
        replace_file(apilb.kubeconfig, other.kubeconfig())
        wait_equal(lambda: apilb.servers(POOL), {})


def test_agent_that_keeps_no_tunnel_is_shown_every_server(apilb, start, tunnels):
    start(port=8132)
    apilb.wait_state("ready", *tunnels, pool=POOL)
    reached = set()
    for _ in tunnels:
        agent = Agent()
        reached.add(agent.dial())
        agent.tunnels.popitem()[1].close()
        wait_equal(lambda: apilb.pool(POOL)["connected"], 0)
    assert reached == set(map(str, tunnels))


def test_dual_stack_service_counts_each_pod_once(network, cluster, apilb, serve, start, tunnels):
    network.add_address("2001:db8::21")
    twin = serve(TunnelServer("2001:db8::21"))
    cluster.allowed.add(SYSTEM_SLICES)
    put_service(cluster, "six", [twin])
    start(service=f"{SERVICE}:agent")
    apilb.wait_state("ready", twin, pool=POOL)
    put_service(cluster, "four", tunnels[:1])
    wait_equal(lambda: set(apilb.servers(POOL)), {tunnels[0].address})
