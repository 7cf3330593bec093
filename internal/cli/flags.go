package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/trustctl/trustctl/internal/etcd"
	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/trust"
)

func labelFlag(command *cobra.Command, labels *trust.Labels, help string) {
	command.Flags().Func("label", help, func(pair string) error {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return errors.New("write KEY=VALUE")
		}
		if old, repeated := (*labels)[key]; repeated && old != value {
			return fmt.Errorf("%s already has the value %q", key, old)
		}
		*labels = labelsOrEmpty(*labels)
		(*labels)[key] = value
		return cmp.Or(labels.Check(), etcd.CheckLabel(key, value))
	})
}

// listFlag adds a flag that may be repeated, and parses each value.
func listFlag[Value any](command *cobra.Command, list *[]Value, parse func(string) (Value, error), name, help string) {
	command.Flags().Func(name, help, func(text string) error {
		value, err := parse(text)
		*list = append(*list, value)
		return err
	})
}

func parseAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(text)
	if err != nil {
		return address, errors.New("not an IP address")
	}
	if !hostname.IdentifiesHost(address) {
		return address, fmt.Errorf("it %w", trust.ErrAddress)
	}
	return address.Unmap(), nil
}

// A duration is a time.Duration that also takes days, as certificates need.
type duration time.Duration

func durationFlag(command *cobra.Command, value *time.Duration, name, help string) {
	command.Flags().Var((*duration)(value), name, help)
}

func (d *duration) Set(text string) error {
	unit := time.Duration(1)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		text, unit = days+"h", 24
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 || parsed*unit/unit != parsed {
		return errors.New("write a duration such as 90s, 15m, 12h or 30d")
	}
	*d = duration(parsed * unit)
	return nil
}

func (d *duration) String() string {
	const day = 24 * time.Hour
	switch value := time.Duration(*d); {
	case value == 0:
		return ""
	case value%day == 0:
		return strconv.Itoa(int(value/day)) + "d"
	case value%time.Hour == 0:
		return strconv.Itoa(int(value/time.Hour)) + "h"
	default:
		return value.String()
	}
}

func (*duration) Type() string { return "duration" }

func noSyncFlag(command *cobra.Command, noSync *bool) {
	command.Flags().BoolVar(noSync, "no-sync", false, "go ahead although no peer was reached since the agent started")
}

func jsonFlag(command *cobra.Command) *bool {
	return command.Flags().Bool("json", false, "print JSON")
}

func yesFlag(command *cobra.Command) *bool {
	return command.Flags().BoolP("yes", "y", false, "do not ask on a terminal")
}
