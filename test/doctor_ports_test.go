package test

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/trustctl/trustctl/test/rig"
)

// relayTCP and relayUDP pass one port of front on to a node, as a firewall in front of it would.
func relayTCP(t *testing.T, front netip.Addr, n *rig.Node, port uint16) io.Closer {
	listener := sure(net.Listen("tcp", netip.AddrPortFrom(front, port).String()))
	t.Cleanup(func() { listener.Close() })
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		to.Close()
	}
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			node, err := net.Dial("tcp", n.HostPort(port))
			if err != nil {
				caller.Close()
				continue
			}
			go pass(node, caller)
			go pass(caller, node)
		}
	}()
	return listener
}

func relayUDP(t *testing.T, front netip.Addr, n *rig.Node, port uint16) io.Closer {
	conn := sure(net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(front, port))))
	t.Cleanup(func() { conn.Close() })
	go func() {
		for packet := make([]byte, 4096); ; {
			size, err := conn.Read(packet)
			if err != nil {
				return
			}
			_, _ = conn.WriteToUDPAddrPort(packet[:size], netip.AddrPortFrom(n.Addr, port))
		}
	}()
	return conn
}

func TestDoctorFindsEachBlockedPort(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web, front := f.Node("signer"), f.Node("web-1"), rig.Address(t)
	web.Set("network.advertise", front.String())
	tls, tcp, udp := relayTCP(t, front, web, rig.APIPort), relayTCP(t, front, web, rig.GossipPort), relayUDP(t, front, web, rig.GossipPort)
	f.Start()
	p := examine(t, signer)
	p.has()

	tls.Close()
	p.has(finding("blocked-port", web.Name, fmt.Sprintf("TLS port, %d/TCP", rig.APIPort)))
	relayTCP(t, front, web, rig.APIPort)

	tcp.Close()
	p.has(finding("blocked-port", web.Name, fmt.Sprintf("gossip port, %d/TCP", rig.GossipPort)))
	relayTCP(t, front, web, rig.GossipPort)

	udp.Close()
	p.has(finding("blocked-port", web.Name, fmt.Sprintf("gossip port, %d/UDP", rig.GossipPort)))
}

func TestDoctorTellsANodeDownFromBeingCutOff(t *testing.T) {
	t.Parallel()
	f := rig.NewFleet(t)
	signer, web, db := f.Node("signer"), f.Node("web-1"), f.Node("db-1")
	f.Start()
	p := examine(t, web)
	db.Stop()
	p.has(finding("node-down", db.Name, "no agent listens"))
	signer.Stop()
	p.has(finding("cut-off", "cut off from every peer"))
	signer.Start()
	db.Start()
	p.has()
}
