// Package codec is the one CBOR dialect of statements, tokens, stored values
// and calls. Encoding is deterministic. Decoding skips unknown fields, so that
// versions can mix, and refuses anything that two readers could read two ways.
package codec

import (
	"io"
	"math"

	"github.com/fxamacker/cbor/v2"
)

// Raw is a value left in its encoded form.
type Raw = cbor.RawMessage

var encoding, decoding = modes()

func modes() (cbor.EncMode, cbor.DecMode) {
	options := cbor.CoreDetEncOptions()
	options.Time = cbor.TimeRFC3339Nano
	enc, err := options.EncMode()
	if err != nil {
		panic(err)
	}
	// Callers bound their input in bytes, which bounds the counts as well.
	dec, err := cbor.DecOptions{
		DupMapKey:        cbor.DupMapKeyEnforcedAPF,
		IndefLength:      cbor.IndefLengthForbidden,
		TagsMd:           cbor.TagsForbidden,
		UTF8:             cbor.UTF8DecodeInvalid,
		MaxArrayElements: math.MaxInt32,
		MaxMapPairs:      math.MaxInt32,
	}.DecMode()
	if err != nil {
		panic(err)
	}
	return enc, dec
}

// Marshal encodes v.
func Marshal(v any) ([]byte, error) { return encoding.Marshal(v) }

// Unmarshal decodes all of data into v.
func Unmarshal(data []byte, v any) error { return decoding.Unmarshal(data, v) }

// Write encodes v to w.
func Write(w io.Writer, v any) error { return encoding.NewEncoder(w).Encode(v) }

// Read decodes one value of at most limit bytes from r.
func Read(r io.Reader, limit int64, v any) error {
	return decoding.NewDecoder(io.LimitReader(r, limit)).Decode(v)
}
