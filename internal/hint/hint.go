// Package hint attaches a next step to an error. The error names the fault;
// the hint, printed on a line of its own, says what to do about it.
package hint

import (
	"errors"
	"fmt"
)

type hinted struct {
	error
	next string
}

func (h hinted) Unwrap() error { return h.error }

// With returns err with a next step attached, or nil if err is nil.
func With(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return hinted{err, fmt.Sprintf(format, args...)}
}

// Of returns the outermost next step in err's chain, or "" if there is none.
func Of(err error) string {
	if h, ok := errors.AsType[hinted](err); ok {
		return h.next
	}
	return ""
}
