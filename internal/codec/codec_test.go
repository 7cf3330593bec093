package codec

import (
	"strings"
	"testing"
)

func TestAmbiguousInputIsRefused(t *testing.T) {
	for name, data := range map[string]string{
		"repeated field":    "\xa2\x01\x01\x01\x02",
		"indefinite length": "\xbf\x01\x01\xff",
		"tag":               "\xa1\x01\xc1\x01",
		"trailing data":     "\xa1\x01\x01\x00",
		"false length":      "\xba\x7f\xff\xff\xff",
	} {
		var v struct {
			N int `cbor:"1,keyasint"`
		}
		if Unmarshal([]byte(data), &v) == nil {
			t.Errorf("%s was read as %v", name, v)
		}
	}
}

func TestReadStopsAtItsLimit(t *testing.T) {
	var text string
	if Read(strings.NewReader("\x63abc"), 3, &text) == nil || Read(strings.NewReader("\x63abc"), 4, &text) != nil {
		t.Error("four bytes must pass a limit of four, and not of three")
	}
}
