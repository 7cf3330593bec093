package doctor

import (
	"testing"

	"github.com/trustctl/trustctl/internal/trust"
	"github.com/trustctl/trustctl/internal/trust/trusttest"
)

func TestARemovedSignerSaysThatItCouldNotLookForCAKeys(t *testing.T) {
	dismissed := []*trust.Statement{trusttest.Root.Appoints(self), trusttest.Root.Says(self, 1, &trust.Dismissal{Before: trust.Always}).Statement()}
	for gaps, more := range [][]*trust.Statement{nil, dismissed} {
		n := newNode(t, append(labelled(self, nil, nil), more...)...)
		n.write("private", "not a folder")
		if got := n.run(checkLeftCAKeys).Unchecked; len(got) != gaps {
			t.Errorf("not checked: %v, want %d", got, gaps)
		}
	}
}
