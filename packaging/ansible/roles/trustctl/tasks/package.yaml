- name: Download the package
  ansible.builtin.get_url:
    url: "{{ trustctl_url }}"
    checksum: sha256:{{ trustctl_sha256 }}
    dest: /var/cache/trustctl{{ trustctl_file | splitext | last }}
    mode: "0644"

- name: Install the .deb
  ansible.builtin.apt:
    deb: /var/cache/trustctl.deb
  when: not ansible_check_mode and trustctl_file.endswith('.deb')

- name: Install the .rpm
  ansible.builtin.dnf:
    name: /var/cache/trustctl.rpm
    # The package is not signed; its checksum vouches for it.
    disable_gpg_check: true
  when: not ansible_check_mode and trustctl_file.endswith('.rpm')
