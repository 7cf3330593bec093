# An example. roles/trustctl/defaults/main.yaml explains every variable.
all:
  hosts:
    admin.example.org:
  vars:
    # Without this, Ansible passes the token to a host in a temporary file.
    ansible_pipelining: true
  children:
    trustctl:
      hosts:
        web-1.example.org:
          trustctl_token_flags: [--label, role=web]
        db-1.example.org:
      vars:
        trustctl_url: https://downloads.example.org/trustctl_VERSION_amd64.deb
        trustctl_sha256: REPLACE-WITH-THE-CHECKSUM
        trustctl_signer: admin.example.org
