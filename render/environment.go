package render

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A Variable is one of a program's environment. Its value must be UTF-8 with no
// control character.
type Variable struct{ Name, Value string }

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func (v Variable) check() error {
	if !variableName.MatchString(v.Name) {
		return fmt.Errorf("%.80q is not a variable's name", v.Name)
	}
	if !utf8.ValidString(v.Value) || strings.ContainsFunc(v.Value, unicode.IsControl) {
		return fmt.Errorf("%s: %.200q has a control character, or is not UTF-8", v.Name, v.Value)
	}
	return nil
}

// systemdEscaper leaves $ alone: Environment= expands specifiers, but no variables.
var systemdEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `%`, `%%`)

// SystemdDropIn returns a drop-in that gives a service these variables.
func SystemdDropIn(variables []Variable) ([]byte, error) {
	file := []byte("[Service]\n")
	for _, v := range variables {
		if err := v.check(); err != nil {
			return nil, err
		}
		file = fmt.Appendf(file, "Environment=\"%s=%s\"\n", v.Name, systemdEscaper.Replace(v.Value))
	}
	return file, nil
}

// ShellExports returns lines that make a POSIX shell export these variables.
func ShellExports(variables []Variable) (file []byte, err error) {
	for _, v := range variables {
		if err := v.check(); err != nil {
			return nil, err
		}
		file = fmt.Appendf(file, "export %s='%s'\n", v.Name, strings.ReplaceAll(v.Value, `'`, `'\''`))
	}
	return file, nil
}
