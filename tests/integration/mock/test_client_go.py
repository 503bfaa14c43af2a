"""A kubeconfig means to apilb what it means to client-go."""

import pytest

from harness.cluster import ENDPOINTS
from harness.pki import encode, kubeconfig, replace_file
from harness.wait import holds, wait_equal, wait_for

from .test_doctor import doctor

KUBEADM = """\
apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: {ca}
    server: https://127.0.0.1:6443
  name: default
contexts:
- context:
    cluster: default
    user: default
  name: default
current-context: default
kind: Config
users:
- name: default
  user:
    token: {token}
"""


def last_user(cluster):
    polls = cluster.asked(ENDPOINTS)
    return polls and polls[-1].user


def error(apilb):
    return apilb.status()["credentials"]["error"] or ""


@pytest.mark.parametrize("ends_before", [
    "apiVersion", "clusters", "    server", "contexts", "users", "  user:\n", "    token",
    "-token"])
def test_half_written_kubeconfig_keeps_the_last_good_one(cluster, apilb, ends_before):
    text = KUBEADM.format(ca=encode(cluster.ca.certificate), token="first-token")
    apilb.kubeconfig.write_text(text)
    apilb.start(server=cluster.up(1))
    apilb.wait_mode("poll")
    apilb.kubeconfig.write_text(text[:text.index(ends_before)])
    wait_for(lambda: "last good one" in error(apilb))
    apilb.wait_state("ready", *cluster.up(1))
    assert last_user(cluster) == "first-token"
    apilb.kubeconfig.write_text(text.replace("first-token", "second-token"))
    wait_equal(lambda: (last_user(cluster), error(apilb)), ("second-token", ""))


@pytest.mark.parametrize("spoil", [lambda path: None, lambda path: path.mkdir(),
                                   lambda path: path.touch()],
                         ids=["absent", "unreadable", "empty"])
def test_token_stands_in_for_a_token_file_that_cannot_be_read(cluster, apilb, tmp_path, spoil):
    path = tmp_path / "token"
    spoil(path)
    apilb.kubeconfig.write_text(kubeconfig(cluster.ca, {"token": "inline", "tokenFile": "token"}))
    apilb.start(server=cluster.up(1))
    wait_equal(lambda: last_user(cluster), "inline")
    assert str(path) in error(apilb)
    assert not any(finding.startswith("fault") for finding in doctor(apilb))
    if path.is_dir():
        path.rmdir()
    replace_file(path, "from-the-file\n")
    wait_equal(lambda: (last_user(cluster), error(apilb)), ("from-the-file", ""))


def test_proxy_url_is_reported_and_never_shown(cluster, apilb):
    a, b = cluster.up(2)
    apilb.kubeconfig.write_text(cluster.kubeconfig(proxy_url="http://node:s3cret@192.0.2.3:3128"))
    apilb.start(server=a)
    apilb.wait_state("ready", a, b)
    assert "proxy-url" in error(apilb)
    apilb.wait_log("warning.*proxy-url")
    findings = "\n".join(doctor(apilb))
    assert "proxy-url" in findings and "127.0.0.1" in findings
    assert "s3cret" not in findings + apilb.log + error(apilb) + apilb.check().stdout


@pytest.mark.parametrize("kubelet_conf", ["absent", "good", "broken"])
def test_missing_ca_file_shows_everywhere(cluster, apilb, tmp_path, kubelet_conf):
    a, = cluster.up(1)
    path = tmp_path / "mistyped.crt"
    if kubelet_conf == "absent":
        apilb.kubeconfig.unlink()
    apilb.start(server=a, ca_file=path)
    if kubelet_conf == "broken":
        replace_file(apilb.kubeconfig, "users: [")
        wait_for(lambda: "YAML" in error(apilb))
    else:
        level = "fault" if kubelet_conf == "good" else "warning"
        assert any(line.startswith(level) and str(path) in line for line in doctor(apilb))
    assert str(path) in error(apilb) and str(path) in apilb.run("status").stdout
    apilb.wait_log(f"warning.*{path}")
    replace_file(path, cluster.ca.certificate)
    wait_for(lambda: str(path) not in error(apilb))


def test_vanished_ca_is_still_used_while_the_kubeconfig_names_it(cluster, apilb, tmp_path):
    ca = replace_file(tmp_path / "ca.crt", cluster.ca.certificate)
    apilb.kubeconfig.write_text(kubeconfig(None, {"token": "t"}, certificate_authority=str(ca)))
    apilb.start(server=cluster.up(1))
    apilb.wait_mode("poll")
    ca.unlink()
    wait_for(lambda: str(ca) in error(apilb))
    apilb.wait_state("ready", *cluster.up(1))
    holds(lambda: apilb.pool()["discovery"]["mode"] == "poll", 0.5)
