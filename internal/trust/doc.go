// Package trust decides who may say what, and what the fleet therefore
// believes. It has no sockets, disk or clock.
//
// Everything that nodes replicate is a signed [Statement]. A [Set] keeps those
// that count, by rules that look only at the envelope and the author's role, so
// that every version of trustctl keeps the same ones. A [View] is a pure
// function of the set.
//
// The envelope, the numbers of kinds and fields, and limits.go are frozen: nodes
// that disagreed on them would never converge.
package trust
