---
# ansible-playbook -i INVENTORY conf/ansible/apilb.yaml -e apilb_source=$PWD/build/release
- name: Run apilb on the workers
  hosts: "{{ apilb_hosts | default('kube_node:!kube_control_plane') }}"
  become: true
  gather_facts: false
  # One host goes first, and any failure ends the run.
  serial: [1, 25%]
  any_errors_fatal: true
  roles:
    - apilb
