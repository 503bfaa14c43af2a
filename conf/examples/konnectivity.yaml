# A konnectivity server beside each apiserver. Agents dial 127.0.0.1:8132, and need --sync-forever
# or --count-server-leases. Counting Leases needs rbac-pools.yaml.
server: [192.0.2.11, 192.0.2.12]
pools:
  - name: konnectivity
    listen: 127.0.0.1:8132
    port: 8132
    # Not /readyz, which fails until an agent has connected.
    probe: http://:8134/healthz
    expect:
      leases: kube-system/k8s-app=konnectivity-server
      minimum: 1
