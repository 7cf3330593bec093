package sshclient

import (
	"cmp"
	"errors"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
)

// parse reads what "ssh -G" prints.
func parse(output string) (Settings, error) {
	values := map[string]string{}
	for line := range strings.Lines(output) {
		keyword, value, _ := strings.Cut(strings.TrimRight(line, "\r\n"), " ")
		if value != "none" || keyword == "hostname" || keyword == "hostkeyalias" {
			values[keyword] = value
		}
	}
	port, err := strconv.ParseUint(values["port"], 10, 16)
	if err != nil || port == 0 || values["hostname"] == "" {
		return Settings{}, errors.New("ssh -G printed no host name and port; trustctl needs OpenSSH")
	}
	strictness := values["stricthostkeychecking"]
	s := Settings{
		Hostname:              values["hostname"],
		Port:                  uint16(port),
		HostKeyAlias:          values["hostkeyalias"],
		GlobalKnownHostsFiles: paths(values["globalknownhostsfile"]),
		UserKnownHostsFiles:   paths(values["userknownhostsfile"]),
		RevokedHostKeys:       values["revokedhostkeys"],
		KnownHostsCommand:     values["knownhostscommand"],
		HostKeyAlgorithms:     strings.Split(values["hostkeyalgorithms"], ","),
		StrictHostKeyChecking: cmp.Or(map[string]Strictness{"true": StrictYes, "false": StrictNo}[strictness], Strictness(strictness)),
		VerifyHostKeyDNS:      values["verifyhostkeydns"] == "true",

		NoHostAuthenticationForLocalhost: values["nohostauthenticationforlocalhost"] == "yes",
	}
	s.LookupName, s.LookupPort = s.Hostname, s.Port
	if s.HostKeyAlias != "" {
		s.LookupName, s.LookupPort = s.HostKeyAlias, DefaultPort
	}
	return s, nil
}

// paths splits a list that ssh prints without quotes. A word that starts no
// absolute path is taken for the rest of a path with a space in it.
func paths(list string) (files []string) {
	if list == "" {
		return nil
	}
	for word := range strings.SplitSeq(list, " ") {
		if len(files) == 0 || strings.HasPrefix(word, "/") || strings.HasPrefix(word, "~") {
			files = append(files, expandHome(word))
		} else {
			files[len(files)-1] += " " + word
		}
	}
	return files
}

// expandHome goes by the account's entry, as ssh does, and not by $HOME.
func expandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if account, err := user.Current(); err == nil {
			return filepath.Join(account.HomeDir, rest)
		}
	}
	return path
}
