package etcd

import (
	"fmt"
	"slices"
	"strings"

	"github.com/trustctl/trustctl/internal/trust"
)

// CheckLabel refuses a label, as an operator types it, that lists roles or bundles: it
// would give the node none. Other values may serve known_hosts.target, so doctor reports those.
func CheckLabel(key, value string) error {
	items := strings.FieldsFunc(strings.ToLower(value), func(r rune) bool { return strings.ContainsRune(",;+|&/ ", r) })
	switch role := Role(value); {
	case key == BundleLabel && value != "":
		return trust.BundleName(value).Check()
	case key != Label, role == Member, role == Client, len(items) == 1 && len(items[0]) == len(value):
		return nil
	case slices.Contains(items, string(Member)), slices.Contains(items, string(Client)):
		return fmt.Errorf("%s takes one role, %s or %s, and a member has a client's certificate too; give each further label a --label of its own", Label, Member, Client)
	}
	return nil
}
