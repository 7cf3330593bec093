package pki

import "net/netip"

// A Profile is all that a leaf certificate says about its holder.
type Profile struct {
	CommonName string
	DNSNames   []string
	Addresses  []netip.Addr
	// Server adds serverAuth to the clientAuth that every leaf has.
	Server bool
}
