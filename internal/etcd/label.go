package etcd

import (
	"fmt"
	"slices"
	"strings"
)

// CheckLabel refuses a label, as an operator types it, that has one of etcd's in a list:
// the node would get no role. Other values may serve known_hosts.target, so doctor reports those.
func CheckLabel(key, value string) error {
	items := strings.FieldsFunc(strings.ToLower(value), func(r rune) bool { return strings.ContainsRune(",;+|& ", r) })
	has := func(prefix string) bool {
		return slices.Contains(items, prefix+string(Member)) || slices.Contains(items, prefix+string(Client))
	}
	namesBundle := func(item string) bool { return strings.HasPrefix(item, BundleLabel+"=") }
	switch isList := len(items) > 0 && len(items[0]) < len(value); {
	case !isList:
	case key == Label && has(""):
		return fmt.Errorf("%s takes one role, %s or %s, and a member has a client's certificate too; give each label a --label of its own", Label, Member, Client)
	case has(Label + "="), slices.ContainsFunc(items[1:], namesBundle), key == BundleLabel && strings.ContainsAny(value, ",;="):
		return fmt.Errorf("%s takes one value; give each label a --label of its own", key)
	}
	return nil
}
