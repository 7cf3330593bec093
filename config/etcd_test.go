package config

import (
	"reflect"
	"strings"
	"testing"
)

func TestEtcdSettings(t *testing.T) {
	for text, want := range map[string]*Etcd{
		"data_dir: /d": nil,
		"etcd: {}":     DefaultEtcd(),
		"etcd:":        DefaultEtcd(),
		`etcd: {bundle: b, layout: CoreOS, dir: /e, name: n, owner: 0, group: g, cert_mode: 640, key_mode: "0440",
  client_url: "https://[::1]:1", peer_url: "https://p:2/", on_change: [c, d]}`: {
			Bundle: "b", Layout: "coreos", Dir: "/e", Name: "n", Owner: "0", Group: "g", CertMode: 0o640, KeyMode: 0o440,
			ClientURL: "https://[::1]:1", PeerURL: "https://p:2/", OnChange: []string{"c", "d"},
		},
	} {
		if got := mustLoad(t, text).Etcd; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", text, got, want)
		}
	}
}

func TestBadEtcdSettings(t *testing.T) {
	for text, want := range map[string]string{
		"layout: k3s":                       "not a layout",
		"name: ../x":                        "not a valid host name",
		"key_mode: 644":                     "every user read",
		"cert_mode: 0":                      "mode",
		"client_url: http://a:1":            "not https://HOST:PORT",
		"client_url: https://a":             "not https://HOST:PORT",
		"peer_url: https://a:0":             "not https://HOST:PORT",
		"peer_url: https://a:1,https://b:1": "not https://HOST:PORT",
	} {
		if _, err := Load(write(t, "etcd:\n  "+text)); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "c.yaml:2") {
			t.Errorf("%s: got %v, want %s on line 2", text, err, want)
		}
	}
	if _, err := Load(write(t, "etcd: {dir: /e}\nbundles: {etcd: {path: /e/ca.pem}}")); err == nil || !strings.Contains(err.Error(), "/e/ca.pem") {
		t.Errorf("two writers of one file: got %v", err)
	}
}
