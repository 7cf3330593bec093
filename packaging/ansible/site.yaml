# ansible-playbook -i INVENTORY site.yaml
- name: Enrol hosts in a trustctl fleet
  hosts: trustctl
  become: true
  roles: [trustctl]
