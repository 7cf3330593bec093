package rig

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
)

// A Drop is an nftables match for packets that a host loses as they arrive.
// Their sender gets no error, as on a real network.
type Drop string

// AllUDP matches every UDP packet, those of DNS included.
const AllUDP Drop = "meta l4proto udp"

// From matches all that these nodes send.
func From(nodes ...*Node) Drop {
	var addresses []string
	for _, n := range nodes {
		addresses = append(addresses, n.Addr.String())
	}
	return Drop("ip saddr { " + strings.Join(addresses, ", ") + " }")
}

// Loss matches a share of all packets. The pattern is drawn here, because the
// kernel's random numbers take no seed.
func Loss(random *rand.Rand, percent int) Drop {
	var places []string
	for _, place := range random.Perm(1000)[:10*percent] {
		places = append(places, strconv.Itoa(place))
	}
	return Drop("numgen inc mod 1000 { " + strings.Join(places, ", ") + " }")
}

// Drop replaces, in one step, what the host loses. With no drops it is healed.
func (h *Host) Drop(drops ...Drop) {
	h.t.Helper()
	rules := []string{"add table inet faults", "add chain inet faults input { type filter hook input priority 0; }", "flush table inet faults"}
	for _, drop := range drops {
		rules = append(rules, fmt.Sprintf("add rule inet faults input iifname eth0 %s counter drop", drop))
	}
	cmd := h.Command("nft", "-f", "-")
	cmd.Stdin = strings.NewReader(strings.Join(rules, "\n") + "\n")
	Run(h.t, cmd).OK()
}

var packetCounter = regexp.MustCompile(`counter packets (\d+)`)

// Dropped returns how many packets the host has lost since [Host.Drop].
func (h *Host) Dropped() (packets int) {
	h.t.Helper()
	for _, match := range packetCounter.FindAllStringSubmatch(h.Run("nft", "list", "table", "inet", "faults").OK(), -1) {
		count, err := strconv.Atoi(match[1])
		check(h.t, err)
		packets += count
	}
	return packets
}
