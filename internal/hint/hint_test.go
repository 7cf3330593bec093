package hint_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/trustctl/trustctl/internal/hint"
)

func TestHintTravelsBesideTheError(t *testing.T) {
	err := fmt.Errorf("reading: %w", hint.With(io.EOF, "try %d times", 3))
	if err.Error() != "reading: EOF" || !errors.Is(err, io.EOF) || hint.Of(err) != "try 3 times" {
		t.Errorf("error %q with hint %q", err, hint.Of(err))
	}
	if got := hint.Of(hint.With(err, "outer")); got != "outer" {
		t.Errorf("hint = %q, want the outermost", got)
	}
}

func TestNothingToHint(t *testing.T) {
	if hint.With(nil, "unused") != nil || hint.Of(io.EOF) != "" || hint.Of(nil) != "" {
		t.Error("an error or a hint came from nowhere")
	}
}
