# Scrapes apilb on three nodes, each of which has this in apilb.yaml:
#
#     metrics-listen: 0.0.0.0:9449
rule_files: [alerts.yaml]

scrape_configs:
  - job_name: apilb
    # A Prometheus in the cluster can have `kubernetes_sd_configs: [{role: node}]` here instead.
    static_configs:
      - targets: [192.0.2.21, 192.0.2.22, 192.0.2.23]
    relabel_configs:
      # Replaces any port, such as kubelet's, which that discovery gives.
      - source_labels: [__address__]
        regex: (.+?)(:\d+)?
        replacement: $1:9449
        target_label: __address__
