# no_log hides a task's errors along with its token, so the task after it reports them.

- name: Get a token from the signer
  when: trustctl_token | length == 0
  block:
    - name: Require a signer
      ansible.builtin.assert:
        that: trustctl_signer | length > 0
        fail_msg: This host is in no fleet. Set trustctl_signer or trustctl_token.
        quiet: true

    - name: Make a one-use token
      ansible.builtin.command:
        argv: "{{ trustctl_signer_command + ['token', 'create', '--name', trustctl_name, '--ttl', '10m'] + trustctl_token_flags }}"
      delegate_to: "{{ trustctl_signer }}"
      register: trustctl_created
      changed_when: true
      failed_when: false
      no_log: true

    - name: Report why the signer made no token
      ansible.builtin.fail:
        msg: "{{ trustctl_created.stderr | default(trustctl_created.msg, true) }}"
      when: trustctl_created.rc | default(1) != 0

- name: Join with the token
  ansible.builtin.command:
    cmd: trustctl join --token-file -
    stdin: "{{ trustctl_token or trustctl_created.stdout }}"
  register: trustctl_joined
  changed_when: trustctl_joined.rc == 0 and 'already joined' not in trustctl_joined.stdout
  failed_when: false
  no_log: true

- name: Report why the host did not join
  ansible.builtin.fail:
    msg: "{{ trustctl_joined.stderr | default(trustctl_joined.msg, true) }}"
  when: trustctl_joined.rc | default(1) != 0
