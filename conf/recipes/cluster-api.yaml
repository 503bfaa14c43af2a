# Workers of a Cluster API cluster. Replace the server with the cluster's controlPlaneEndpoint, and
# the URL, VERSION and SHA256_X86_64 as SHA256SUMS gives them. The node joins by that endpoint, and
# its kubelet then moves to apilb, which learns the apiservers behind it.
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KubeadmConfigTemplate
metadata:
  name: workers
spec:
  template:
    spec:
      files:
        - path: /etc/apilb/apilb.yaml
          content: |
            server: 192.0.2.11
      preKubeadmCommands:
        - curl -fsSL --retry 5 -o /run/apilb.tar.gz https://files.example.com/apilb-VERSION-linux-x86_64.tar.gz
        - echo 'SHA256_X86_64  /run/apilb.tar.gz' | sha256sum --check || exit
        - tar -xzf /run/apilb.tar.gz -C / && rm /run/apilb.tar.gz
        - systemctl daemon-reload && systemctl enable --now apilb
      postKubeadmCommands:
        # Every apiserver's certificate has the name `kubernetes`, and may lack 127.0.0.1.
        - >-
          /usr/local/sbin/apilb wait &&
          sed -Ei 's|^( *)server: .*|\1server: https://127.0.0.1:6443\n\1tls-server-name: kubernetes|'
          /etc/kubernetes/kubelet.conf &&
          systemctl restart kubelet
