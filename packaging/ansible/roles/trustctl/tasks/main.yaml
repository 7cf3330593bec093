- name: Require a checksum
  ansible.builtin.assert:
    that: trustctl_sha256 is match('[0-9a-fA-F]{64}$')
    fail_msg: Set trustctl_sha256 to the SHA-256 of the file at trustctl_url.
    quiet: true
  when: trustctl_url | length > 0

- name: Install trustctl
  ansible.builtin.include_tasks: "{{ 'package' if trustctl_file is search('[.](deb|rpm)$') else 'binary' }}.yaml"
  vars:
    trustctl_file: "{{ trustctl_url | urlsplit('path') | basename }}"
  when: trustctl_url | length > 0

- name: Configure trustctl
  when: trustctl_settings | length > 0
  block:
    - name: Make the folder for settings
      ansible.builtin.file:
        path: /etc/trustctl
        state: directory
        mode: "0755"

    - name: Write the settings
      ansible.builtin.copy:
        content: "{{ trustctl_settings | to_nice_yaml(indent=2) }}"
        dest: /etc/trustctl/config.yaml
        mode: "0644"
        # Exit status 2 means bad settings; 1 only that there is no fleet yet.
        validate: sh -c 'trustctl nodes --config "$0" >/dev/null; test $? -le 1' %s
      notify: Restart trustctl

- name: Apply changes before joining
  ansible.builtin.meta: flush_handlers

- name: Start the agent
  ansible.builtin.systemd:
    name: trustctl
    state: started
    enabled: true
  when: trustctl_systemd | bool

- name: Ask whether this host is in a fleet
  ansible.builtin.command: trustctl status
  register: trustctl_status
  changed_when: false
  failed_when: false

- name: Join the fleet
  ansible.builtin.include_tasks: join.yaml
  when: not ansible_check_mode and trustctl_status.rc != 0

- name: Wait for the first sync
  ansible.builtin.command: trustctl status --json
  register: trustctl_status
  changed_when: false
  until: trustctl_status.rc == 0 and (trustctl_status.stdout | from_json).synced
  retries: "{{ trustctl_sync_retries }}"
  delay: 2
  when: not ansible_check_mode
