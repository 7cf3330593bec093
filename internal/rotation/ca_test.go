package rotation_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/trustctl/trustctl/internal/hostname"
	"github.com/trustctl/trustctl/internal/rotation"
	"github.com/trustctl/trustctl/internal/trust"
	"github.com/trustctl/trustctl/internal/trust/trusttest"
)

const bundle trust.BundleName = "etcd"

// A caWorld is a fleet whose root says everything that a signer would.
type caWorld struct{ statements []*trust.Statement }

func caSide(issuing trusttest.Actor, above ...trusttest.Actor) trust.CAs {
	side := trust.CAs{Issuing: issuing.Certificate(true)}
	for _, ca := range above {
		side.Above = append(side.Above, ca.Certificate(true))
	}
	return side
}

func caPlan(step trust.Step) trust.Rotation {
	return trust.Rotation{ID: "first", Step: step, From: caSide("old", "above"), To: caSide("new", "above")}
}

func newCAWorld() *caWorld {
	w := &caWorld{[]*trust.Statement{trusttest.Root.Appoints("signer")}}
	for _, der := range caSide("old", "above", "unrelated").All() {
		w.say("signer", trusttest.Nobody, &trust.Authority{Bundle: bundle, Certificate: der})
	}
	return w
}

func (w *caWorld) say(author, about trusttest.Actor, body trust.Body) {
	envelope := author.Says(about, uint64(len(w.statements)+1), body)
	if _, ok := body.(*trust.Progress); ok {
		envelope.Kind = trust.KindProgress
	}
	w.statements = append(w.statements, envelope.Statement())
}

func (w *caWorld) view() *trust.View { return trust.ViewOf(trusttest.Fleet, w.statements) }

func (w *caWorld) drafts(r trust.Rotation) []trust.Draft {
	return rotation.Enter(w.view(), trust.Issuer{Bundle: bundle, Signer: trusttest.Actor("signer").Key(), Lifetime: trust.MinLifetime}, r)
}

func (w *caWorld) enter(r trust.Rotation) {
	for _, draft := range w.drafts(r) {
		w.say("signer", trusttest.Nobody, draft.Body)
	}
}

func (w *caWorld) admit(node trusttest.Actor, role string, record trust.Record) {
	admission := &trust.Admission{Name: hostname.Name(node)}
	if role != "" {
		admission.Labels = trust.Labels{"etcd": role}
	}
	w.say("signer", node, admission)
	w.say(node, node, &record)
}

// trusted reads like "new issues; above new".
func (w *caWorld) trusted() string {
	view := w.view()
	var names []string
	for _, ca := range view.Bundles[bundle] {
		names = append(names, ca.Subject.CommonName)
	}
	slices.Sort(names)
	return view.Issuers[bundle].CA().Subject.CommonName + " issues; " + strings.Join(names, " ")
}

func etcdRecord(bundle trust.BundleName) trust.Record {
	return trust.Record{Etcd: &trust.EtcdSetup{Bundle: bundle, Layout: "kubespray", ClientPort: 2379, PeerPort: 2380}}
}

func TestCAStepsForwardAndBack(t *testing.T) {
	const (
		onlyOld = "old issues; above old unrelated"
		bothOld = "old issues; above new old unrelated"
		bothNew = "new issues; above new old unrelated"
		onlyNew = "new issues; above new unrelated"
	)
	forward := []string{bothOld, bothNew, onlyNew}
	for steps, want := range map[int][]string{1: {onlyOld}, 2: {bothOld, onlyOld}, 3: {bothNew, bothOld, onlyOld}} {
		w := newCAWorld()
		var r trust.Rotation
		for i := range steps {
			r = caPlan(trust.Step(i + 1))
			if w.enter(r); w.trusted() != forward[i] {
				t.Errorf("step %d: %s, want %s", r.Step, w.trusted(), forward[i])
			}
		}
		var got []string
		for back := rotation.Reverse(r, "second"); back.IsActive(); back.Step++ {
			w.enter(back)
			got = append(got, w.trusted())
			if same := caPlan(back.Step); !back.Aborted || back.Mark() == same.Mark() {
				t.Errorf("step %d of the way back passes for the way forward", back.Step)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("back from step %d: %q, want %q", steps, got, want)
		}
	}
}

func TestCAStepIsNotInForceUntilAllOfItHasArrived(t *testing.T) {
	w := newCAWorld()
	if rotation.InForce(w.view(), bundle) != nil {
		t.Error("a bundle with no issuer has a rotation")
	}
	for _, step := range []trust.Step{trust.StepTrust, trust.StepRetire} {
		for _, draft := range slices.Backward(w.drafts(caPlan(step))) {
			if r := rotation.InForce(w.view(), bundle); r != nil && r.Step == step {
				t.Errorf("step %d is in force without its %T", step, draft.Body)
			}
			w.say("signer", trusttest.Nobody, draft.Body)
		}
		if r := rotation.InForce(w.view(), bundle); r == nil || r.Step != step {
			t.Errorf("in force: %+v, want step %d", r, step)
		}
	}
}

func TestCARotationAffects(t *testing.T) {
	w := newCAWorld()
	w.admit("member", "member", etcdRecord(bundle))
	w.admit("bare-member", "member", trust.Record{})
	w.admit("client", "client", etcdRecord(bundle))
	w.admit("keeper", "", trust.Record{Bundles: []trust.BundleName{bundle}})
	w.admit("bare-client", "client", trust.Record{})
	w.admit("other-member", "member", etcdRecord("events"))
	w.admit("unlabelled", "", etcdRecord(bundle))
	var got []hostname.Name
	for _, node := range rotation.Affected(w.view(), bundle) {
		got = append(got, node.Name)
	}
	if want := []hostname.Name{"bare-member", "client", "keeper", "member"}; !slices.Equal(got, want) {
		t.Errorf("affected: %v, want %v", got, want)
	}
}

func TestCAReportFollowsEvidence(t *testing.T) {
	const node trusttest.Actor = "etcd-1"
	r, earlier := caPlan(trust.StepReissue), caPlan(trust.StepTrust)
	failure := trust.Progress{Notes: []trust.Note{{Mark: r.Mark(), Text: "no such unit", Failed: true}}}
	for name, c := range map[string]struct {
		progress      trust.Progress
		skipped, gone bool
		state         rotation.State
		detail, fault string
	}{
		"silent":            {state: rotation.Waiting},
		"done":              {progress: trust.Progress{Done: []trust.Mark{r.Mark()}}, gone: true, state: rotation.Done},
		"done a step ago":   {progress: trust.Progress{Done: []trust.Mark{earlier.Mark()}}, state: rotation.Waiting},
		"busy":              {progress: trust.Progress{Notes: []trust.Note{{Mark: r.Mark(), Text: "busy"}}}, state: rotation.Waiting, detail: "busy"},
		"failed":            {progress: failure, state: rotation.Failed, detail: "no such unit", fault: "etcd-1: no such unit"},
		"failed, then gone": {progress: failure, gone: true, state: rotation.Waiting, detail: "its agent is unreachable"},
		"failed, skipped":   {progress: failure, skipped: true, state: rotation.Skipped},
	} {
		t.Run(name, func(t *testing.T) {
			w, r := newCAWorld(), r
			if c.skipped {
				r.Skipped = []trust.Key{node.Key()}
			}
			w.admit(node, "member", etcdRecord(bundle))
			w.say(node, node, &c.progress)
			w.enter(r)
			view := w.view()
			report := rotation.OfCA(view, view.Issuers[bundle], func(trust.Key) bool { return !c.gone })
			want := []rotation.NodeState{{Node: string(node), State: c.state, Detail: c.detail}}
			if !report.Active || report.Step != 2 || report.Fault != c.fault || !slices.Equal(report.Nodes, want) {
				t.Errorf("%+v, want %+v and the fault %q", report, want, c.fault)
			}
			if over := rotation.IsStepOver(view, view.Issuers[bundle]); over != (c.state == rotation.Done || c.state == rotation.Skipped) {
				t.Errorf("with a node that is %s, the step is over: %v", c.state, over)
			}
		})
	}
}
