package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/printable"
)

// confirm asks only on a terminal, so that scripts need no flag.
func (a *app) confirm(ctx context.Context, yes bool, question string) error {
	if _, onTerminal := a.stdinTerminal(); yes || !onTerminal {
		return nil
	}
	fmt.Fprintf(a.stderr, "%s [y/N] ", printable.Line(question))
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(a.stdin).ReadString('\n') // No answer is a no.
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case <-ctx.Done():
	case answer := <-answers:
		if slices.Contains([]string{"y", "yes"}, answer) {
			return nil
		}
	}
	return hint.With(errors.New("nothing was changed"), "to go ahead, answer y or give --yes")
}
