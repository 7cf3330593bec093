// Command trustctl keeps a fleet's SSH known_hosts and etcd certificates right.
package main

import (
	"os"

	"github.com/trustctl/trustctl/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }
