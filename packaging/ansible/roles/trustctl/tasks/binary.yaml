- name: Download the binary
  ansible.builtin.get_url:
    url: "{{ trustctl_url }}"
    checksum: sha256:{{ trustctl_sha256 }}
    dest: /usr/bin/trustctl
    mode: "0755"
  notify: Restart trustctl

- name: Install the unit
  ansible.builtin.copy:
    src: trustctl.service
    dest: /etc/systemd/system/trustctl.service
    mode: "0644"
  when: trustctl_systemd | bool
  notify: Restart trustctl
