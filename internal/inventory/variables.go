package inventory

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/hostname"
)

const (
	accessAddress = "etcd_access_address"
	accessIP      = "access_ip"
	ownIP         = "ip"
	ansibleHost   = "ansible_host"
	balancerName  = "apiserver_loadbalancer_domain_name"
	altNames      = "etcd_cert_alt_names"
	altIPs        = "etcd_cert_alt_ips"
)

var allVariables = []string{accessAddress, accessIP, ownIP, ansibleHost, balancerName, altNames, altIPs}

// variables stay raw, since only a few are ours to judge.
type variables map[string]json.RawMessage

// A list is texts, where one may stand for a list of one. Blanks are left out.
type list []string

func (l *list) UnmarshalJSON(data []byte) error {
	var items []json.RawMessage
	if json.Unmarshal(data, &items) != nil {
		items = []json.RawMessage{data}
	}
	for _, item := range items {
		var text string
		// Ansible wraps the text that came from a dynamic inventory.
		var wrapped struct {
			Text *string `json:"__ansible_unsafe"`
		}
		if json.Unmarshal(item, &text) != nil {
			if json.Unmarshal(item, &wrapped) != nil || wrapped.Text == nil {
				return hint.With(fmt.Errorf("%.60q is not plain text", item), "write a name or an address, in quotes")
			}
			text = *wrapped.Text
		}
		if text = strings.TrimSpace(text); text != "" {
			*l = append(*l, text)
		}
	}
	return nil
}

// each calls add for every value of a variable.
func (v variables) each(name string, add func(string) error) error {
	var values list
	if raw := v[name]; raw != nil {
		if err := values.UnmarshalJSON(raw); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	for _, value := range values {
		if strings.Contains(value, "{{") || strings.Contains(value, "{%") {
			return hint.With(fmt.Errorf("%s: %.80q is a Jinja template, which ansible-inventory does not fill in", name, value),
				"put its value in the inventory or in this file")
		}
		if strings.HasPrefix(value, "[") || strings.Contains(value, ",") {
			return hint.With(fmt.Errorf("%s: %.80q is one text, and not a list", name, value),
				"write a YAML list in group_vars, or a JSON list in this file")
		}
		if err := add(value); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (s *SANs) addHost(host string, vars variables) error {
	before := len(s.Addresses)
	if err := vars.each(accessAddress, func(text string) error {
		if isAddress(text) {
			return nil
		}
		return s.addName(text)
	}); err != nil {
		return err
	}
	addOwn := s.addName
	if isAddress(host) {
		addOwn = s.addAddress
	}
	if err := addOwn(host); err != nil {
		return err
	}
	if err := vars.each(accessIP, s.addAddress); err != nil {
		return err
	}
	withoutIP := len(s.Addresses)
	if err := vars.each(ownIP, s.addAddress); err != nil || len(s.Addresses) > withoutIP {
		return err
	}
	const setIP = "set ip for this host in the inventory"
	if err := vars.each(ansibleHost, s.addAddress); err != nil {
		return hint.With(err, setIP)
	}
	if len(s.Addresses) == before {
		return hint.With(errors.New("it has no ip, access_ip or ansible_host"), setIP)
	}
	return nil
}

func (s *SANs) addShared(vars variables) error {
	return errors.Join(vars.each(balancerName, s.addName), vars.each(altNames, s.addName), vars.each(altIPs, s.addAddress))
}

func (s *SANs) addName(text string) error {
	if strings.EqualFold(text, "localhost") {
		return nil // It is always there.
	}
	if isAddress(text) {
		return hint.With(fmt.Errorf("%.80q is an address, and not a name", text), "list it in %s", altIPs)
	}
	rest, wild := strings.CutPrefix(text, "*.")
	name, err := hostname.Parse(rest)
	if err != nil {
		return err
	}
	if wild {
		name = "*." + name
	}
	s.Names = append(s.Names, string(name))
	return nil
}

func (s *SANs) addAddress(text string) error {
	address, err := netip.ParseAddr(text)
	if err != nil || address.Zone() != "" {
		return hint.With(fmt.Errorf("%.80q is not an IP address", text), "write one such as 192.0.2.1; names go in %s", altNames)
	}
	s.Addresses = append(s.Addresses, address)
	return nil
}

func isAddress(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}
