package resolve

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"
)

// hear gives the answer that follows earlier, by way of the stored form, as if
// the agent were restarted each time.
func hear(t *testing.T, earlier Answer, ttl time.Duration, hosts ...int) (next Answer) {
	t.Helper()
	v4 := family{ttl: ttl}
	for _, host := range hosts {
		v4.addresses = append(v4.addresses, answerOf(fmt.Sprintf("192.0.2.%d", host)).Addresses...)
	}
	if err := cbor.Unmarshal(must(cbor.Marshal(merge(earlier, "web.", v4, family{}).Answer)), &next); err != nil {
		t.Fatal(err)
	}
	return next
}

func TestRotatingSubsetSettles(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var a Answer
	for i := range 2000 {
		next := hear(t, a, time.Minute, random.Perm(8)[:2]...)
		if i > 30 && (len(next.Addresses) != 8 || !slices.Equal(a.Addresses, next.Addresses)) {
			t.Fatalf("answer %d changed %v to %v", i, a.Addresses, next.Addresses)
		}
		a = next
	}
	if gone := hear(t, a, time.Minute); len(gone.Addresses)+len(gone.Missed) != 0 {
		t.Errorf("an empty answer left %+v", gone)
	}
}

func TestMoveDropsTheOldAddressAtOnce(t *testing.T) {
	var a Answer
	for host := range 5 {
		if a = hear(t, a, time.Minute, host); fmt.Sprint(a.Addresses) != fmt.Sprintf("[192.0.2.%d]", host) {
			t.Fatalf("after the move to %d: %v", host, a.Addresses)
		}
	}
}

func TestRotatingNameLosesAnAddressInBoundedTime(t *testing.T) {
	for ttl, bound := range map[time.Duration]int{time.Second: 100, time.Hour: 24} {
		a := hear(t, hear(t, hear(t, Answer{}, ttl, 1), ttl, 2), ttl, 1)
		for i := 1; i <= bound; i++ {
			a = hear(t, a, ttl, 2+i%2)
			if kept := a.Addresses[0].String() == "192.0.2.1"; kept != (i < bound) {
				t.Fatalf("TTL %v, answer %d: %v", ttl, i, a.Addresses)
			}
		}
	}
}

func TestFailureIsNeitherAMissNorAReturn(t *testing.T) {
	a := hear(t, hear(t, hear(t, Answer{}, time.Minute, 1), time.Minute, 2), time.Minute, 1)
	next := merge(a, "web.", family{err: errSilent}, family{ttl: time.Minute})
	if !slices.Equal(next.Addresses, a.Addresses) || !slices.Equal(next.Missed, a.Missed) {
		t.Errorf("%+v became %+v", a, next.Answer)
	}
}

func TestStoredRotationIsFrozen(t *testing.T) {
	var a Answer
	if err := cbor.Unmarshal([]byte("\xa2\x04\x81\xa2\x01\x44\xc0\x00\x02\x01\x02\x03\x05\x07"), &a); err != nil ||
		fmt.Sprint(a.Missed, a.Rotating) != "[{192.0.2.1 3}] 7" {
		t.Errorf("%+v, %v", a, err)
	}
}
