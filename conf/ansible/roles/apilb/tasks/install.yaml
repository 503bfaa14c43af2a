---
- name: Fetch the checksums
  ansible.builtin.uri:
    url: "{{ apilb_source }}/SHA256SUMS"
    return_content: true
  register: apilb_fetched
  check_mode: false
  when: apilb_source_is_url and not apilb_checksums

- name: Choose the package
  ansible.builtin.fail:
    msg: >-
      The checksums must name one file that ends in {{ apilb_suffixes[apilb_format] }},
      and name {{ apilb_matches | length }}.
  when: apilb_matches | length != 1

# The checksum tells a rebuilt package from the first of its version.
- name: See what is installed
  ansible.builtin.shell: "{{ apilb_program }} --version && cat {{ apilb_cache }}/installed"
  register: apilb_installed
  check_mode: false
  changed_when: >-
    apilb_installed.stdout.split()[1:2] != [apilb_version]
    or apilb_checksum not in apilb_installed.stdout
  failed_when: false

- name: Bring the package and install it
  when: apilb_installed is changed and not ansible_check_mode
  block:
    - name: Make a directory for the package
      ansible.builtin.file:
        path: "{{ apilb_cache }}"
        state: directory
        mode: "0755"

    - name: Download the package
      ansible.builtin.get_url:
        url: "{{ apilb_source }}/{{ apilb_file }}"
        dest: "{{ apilb_package }}"
        checksum: sha256:{{ apilb_checksum }}
        mode: "0644"
      when: apilb_source_is_url

    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ apilb_source }}/{{ apilb_file }}"
        dest: "{{ apilb_package }}"
        mode: "0644"
      when: not apilb_source_is_url

    - name: Verify the package and install it
      ansible.builtin.shell: |
        set -e
        sha256sum --check <<<'{{ apilb_checksum }}  {{ apilb_package }}'
        {{ apilb_install_commands[apilb_format] }} || exit
        echo {{ apilb_checksum }} >{{ apilb_cache }}/installed
      args:
        executable: /bin/bash
      environment:
        LC_ALL: C
      register: apilb_installation
      changed_when: true
      # Unattended upgrades often hold the lock after a first boot.
      until: apilb_installation.stderr is not search('\\block')
      retries: 60
      delay: 5
