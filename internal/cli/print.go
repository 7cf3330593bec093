package cli

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/trustctl/trustctl/internal/printable"
	"github.com/trustctl/trustctl/internal/trust"
)

// say prints one line of a result.
func (a *app) say(format string, args ...any) {
	fmt.Fprintln(a.stdout, printable.Line(fmt.Sprintf(format, args...)))
}

// note prints one line that is not part of the result.
func (a *app) note(format string, args ...any) {
	fmt.Fprintln(a.stderr, printable.Line(fmt.Sprintf(format, args...)))
}

func (a *app) warn(warnings ...string) {
	for _, warning := range warnings {
		fmt.Fprintln(a.stderr, screenOf(a.stderr).paint(yellow, "warning:"), printable.Line(warning))
	}
}

func jsonFlag(command *cobra.Command) *bool {
	return command.Flags().Bool("json", false, "print JSON")
}

func (a *app) printJSON(value any) error {
	encoder := json.NewEncoder(a.stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// orEmpty makes JSON show [] and not null.
func orEmpty[Item any](items []Item) []Item {
	if items == nil {
		return []Item{}
	}
	return items
}

func labelsOrEmpty(labels trust.Labels) trust.Labels {
	if labels == nil {
		return trust.Labels{}
	}
	return labels
}

func labelText(labels trust.Labels) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return strings.Join(pairs, ",")
}

func commaList[Item any](items []Item) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprint(item)
	}
	return strings.Join(texts, ",")
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// relative tells a time as "in 3 days" or "5 seconds ago"; the zero time is "never".
func relative(t time.Time) string {
	if t.IsZero() {
		return "never"
	}
	const day = 24 * 60 * 60
	seconds := t.Unix() - time.Now().Unix() // A Duration would overflow at 292 years.
	var span string
	switch size := int(max(seconds, -seconds)); {
	case size >= 730*day:
		span = count(size/(365*day), "year")
	case size >= 2*day:
		span = count(size/day, "day")
	case size >= 2*60*60:
		span = count(size/(60*60), "hour")
	case size >= 2*60:
		span = count(size/60, "minute")
	default:
		span = count(size, "second")
	}
	if seconds > 0 {
		return "in " + span
	}
	return span + " ago"
}
