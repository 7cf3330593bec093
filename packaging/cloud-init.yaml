#cloud-config
# Installs trustctl on Debian or Ubuntu, and joins a fleet. Fill in the name, the token,
# the URL and the checksum; docs/rollout.md has the steps.
#
# Any process that reaches the cloud's metadata service can read this file, and so the
# token. Make it for one name and one use, and let it expire soon.

fqdn: web-1.example.org
manage_etc_hosts: localhost

write_files:
  # The agent joins with this file. In runcmd, a token could reach process lists and logs.
  - path: /etc/trustctl/token
    permissions: "0600"
    content: |
      REPLACE-WITH-A-TOKEN

runcmd:
  - |
    (
      set -eu
      url=https://downloads.example.org/trustctl_VERSION_amd64.deb
      sha256=REPLACE-WITH-THE-CHECKSUM

      package=$(mktemp --suffix .deb)
      curl --fail --silent --show-error --location --retry 5 --output "$package" "$url"
      echo "$sha256  $package" | sha256sum --check
      apt-get -o DPkg::Lock::Timeout=300 install --yes "$package"
      rm "$package"

      if ! timeout 300 sh -c 'until trustctl status >/dev/null 2>&1; do sleep 2; done'; then
        echo "trustctl has not joined; see journalctl -u trustctl" >&2
        exit 1
      fi
      rm -f /etc/trustctl/token
    )
