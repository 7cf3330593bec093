package machine

import (
	"context"
	"strings"
	"testing"

	"github.com/trustctl/trustctl/internal/hint"
	"github.com/trustctl/trustctl/internal/hostname"
)

func TestConfiguredName(t *testing.T) {
	if name, err := Name("Web-1.Example.org."); name != "web-1.example.org" || err != nil {
		t.Errorf("Name = %q, %v", name, err)
	}
	if _, err := Name("*"); err == nil || !strings.Contains(err.Error(), "node.name") {
		t.Errorf("a pattern: %v", err)
	}
}

func TestFullName(t *testing.T) {
	for _, c := range []struct {
		kernel, canonical string
		want              hostname.Name
	}{
		{"Web-1", "web-1.example.org.", "web-1.example.org"},
		{"web-1.example.org", "other.example.org.", "web-1.example.org"},
		{"web-1", "localhost.localdomain.", "web-1"},
		{"web-1", "", "web-1"},
		{"localhost", "web-1.example.org.", ""},
	} {
		got, err := fullName(t.Context(), c.kernel, func(context.Context, string) (string, error) { return c.canonical, nil })
		if got != c.want || strings.Contains(hint.Of(err), "node.name") != (c.want == "") {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestResolverThatHangs(t *testing.T) {
	ctx, expire := context.WithCancel(t.Context())
	got, err := fullName(ctx, "web-1", func(context.Context, string) (string, error) {
		expire()
		<-t.Context().Done()
		return "late.example.org.", nil
	})
	if got != "web-1" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}
