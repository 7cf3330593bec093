# Not a reload, which would miss a new binary, data_dir and network.
- name: Restart trustctl
  ansible.builtin.systemd:
    name: trustctl
    state: restarted
    daemon_reload: true
  when: trustctl_systemd | bool
