package control

import (
	"github.com/trustctl/trustctl/internal/rotation"
	"github.com/trustctl/trustctl/internal/rpc"
)

// The calls of an operator on the node whose host keys are to change.
var (
	RotateHostKeys  = rpc.Method[HostKeyOrder, rpc.None]{Name: "hostkey.rotate"}
	HostKeyRotation = rpc.Method[rpc.None, rotation.Report]{Name: "hostkey.status", MaxReplySize: maxStateSize}
)

// A HostKeyOrder starts a rotation or, with Abort or Skip, steers a running one.
type HostKeyOrder struct {
	Abort, RevokeOld bool
	Skip             []string
}
