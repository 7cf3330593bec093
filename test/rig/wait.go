package rig

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// Patience bounds every wait. It is long because it only has to tell a hang
// from a busy machine; speed is the business of benchmarks.
const Patience = 90 * time.Second

// Eventually waits until condition returns nil, and otherwise fails the test
// with the last error.
func Eventually(t testing.TB, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := condition()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still, after %v: %v", Patience, err)
		}
		time.Sleep(pause)
	}
}

// WaitForText waits until the file exists and contains text.
func WaitForText(t testing.TB, path, text string) {
	t.Helper()
	Eventually(t, func() error {
		data, err := os.ReadFile(path)
		if err == nil && !strings.Contains(string(data), text) {
			return fmt.Errorf("%s lacks %q:\n%s", path, text, data)
		}
		return err
	})
}
