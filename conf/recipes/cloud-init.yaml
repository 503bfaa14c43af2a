#cloud-config
# For any distribution with systemd. Replace the servers, the URL, VERSION, and each SHA256_ word
# with that file's checksum from SHA256SUMS. Put `kubeadm join 127.0.0.1:6443 ...` after the wait.
write_files:
  - path: /etc/apilb/apilb.yaml
    content: |
      server: [192.0.2.11, 192.0.2.12, 192.0.2.13]
runcmd:
  - |
    set -e
    case $(uname -m) in x86_64) sum=SHA256_X86_64 ;; aarch64) sum=SHA256_AARCH64 ;; esac
    curl -fsSL --retry 5 -o /run/apilb.tar.gz "https://files.example.com/apilb-VERSION-linux-$(uname -m).tar.gz"
    echo "$sum  /run/apilb.tar.gz" | sha256sum --check
    tar -xzf /run/apilb.tar.gz -C /
    rm /run/apilb.tar.gz
    systemctl daemon-reload
    systemctl enable --now apilb
    /usr/local/sbin/apilb wait --timeout 5m
