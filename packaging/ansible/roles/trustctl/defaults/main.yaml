# A .deb, an .rpm or the bare binary, and its SHA-256. With no URL, trustctl must be installed already.
trustctl_url: ""
trustctl_sha256: ""

# The content of /etc/trustctl/config.yaml. If this is empty, the file is left alone.
trustctl_settings: {}

# The inventory host that makes a one-use token for each new host.
trustctl_signer: ""
# The one name that the token admits. The host asks for node.name, or else its `hostname -f`.
trustctl_name: "{{ trustctl_settings.node.name | default(inventory_hostname) }}"
# How to run trustctl there.
trustctl_signer_command: [trustctl]
# More flags for `token create`, such as [--label, role=web] or [--replace].
trustctl_token_flags: []

# A token of your own, in place of one from trustctl_signer. Keep it in a vault.
trustctl_token: ""

# If false, something else must run `trustctl agent --wait`, and restart it after a change.
trustctl_systemd: "{{ ansible_facts.service_mgr == 'systemd' }}"

# How often to ask, two seconds apart, whether the first sync is done.
trustctl_sync_retries: 30
