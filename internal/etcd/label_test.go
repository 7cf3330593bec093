package etcd

import "testing"

func TestALabelListsNoRoles(t *testing.T) {
	for _, c := range []struct {
		key, value string
		refused    bool
	}{
		{"etcd", "member", false},
		{"etcd", "client", false},
		{"etcd", "member,client", true},
		{"etcd", "Client, Member", true},
		{"etcd", "member+client", true},
		{"etcd", "member,rack=7", true},
		{"etcd", "member,", true},
		{"etcd", "member ", true},
		{"rack", "7,etcd=member", true},
		{"rack", "7,etcd-bundle=events", true},
		{"etcd-bundle", "events;rack=7", true},
		{"etcd", "client/v3", false},
		{"etcd-bundle", "v3.5 rpm", false},
		{"etcd", "cleint", false},
		{"etcd", "former-member", false},
		{"etcd", "", false},
		{"roles", "member,client", false},
		{"etcd-bundle", "prod", false},
		{"etcd-bundle", "", false},
		{"etcd-bundle", "prod,dev", true},
	} {
		if err := CheckLabel(c.key, c.value); (err != nil) != c.refused {
			t.Errorf("%s=%s: %v", c.key, c.value, err)
		}
	}
}
