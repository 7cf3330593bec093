package rig

import "os"

// Soak reports whether fault tests should take their long form, as under `make soak`.
func Soak() bool { return os.Getenv("TRUSTCTL_SOAK") == "1" }
