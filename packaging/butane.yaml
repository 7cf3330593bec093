# Installs trustctl on Flatcar, and joins a fleet. For Fedora CoreOS, set variant to fcos
# and version to 1.5.0. Fill in the name, the token, the URL and the checksum, then:
#
#   butane --strict --files-dir packaging packaging/butane.yaml >ignition.json
#
# Any process that reaches the cloud's metadata service can read the result, and so the
# token. Make it for one name and one use, and let it expire soon.
variant: flatcar
version: 1.1.0

storage:
  files:
    # /usr is read-only.
    - path: /opt/bin/trustctl
      mode: 0755
      contents:
        source: https://downloads.example.org/trustctl-linux-amd64
        verification:
          hash: sha256-0000000000000000000000000000000000000000000000000000000000000000
    - path: /etc/trustctl/config.yaml
      mode: 0644
      contents:
        inline: |
          node:
            name: web-1.example.org
    - path: /etc/trustctl/token
      mode: 0600
      contents:
        inline: |
          REPLACE-WITH-A-TOKEN

systemd:
  units:
    - name: trustctl.service
      enabled: true
      contents_local: trustctl.service
      dropins:
        - name: 10-opt.conf
          contents: |
            [Unit]
            # Host keys are made at first boot: by the former on Flatcar, the latter on Fedora CoreOS.
            After=sshd-keygen.service sshd-keygen.target

            [Service]
            ExecStart=
            ExecStart=/opt/bin/trustctl agent --wait --token-file /etc/trustctl/token
