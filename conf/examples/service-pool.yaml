# Konnectivity servers that run apart from the apiservers, behind a Service. The node must be able
# to reach the endpoints' addresses. Needs rbac-pools.yaml.
server: [192.0.2.11, 192.0.2.12]
pools:
  - name: konnectivity
    listen: 127.0.0.1:8132
    service: kube-system/konnectivity-server:agent
    probe: http://:8134/healthz
    expect:
      file: /etc/konnectivity/server-count
      minimum: 1
