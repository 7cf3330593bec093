package pki

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/trustctl/trustctl/internal/hint"
)

const (
	cfsslAPI     = "/api/v1/cfssl"
	cfsslPort    = "8888"
	cfsslTimeout = 5 * time.Second
	maxReplySize = 256 << 10
)

// ErrUnavailable means that no cfssl URL answered, so trying again may help.
var ErrUnavailable = errors.New("cfssl is unavailable")

// silence marks a failure in which cfssl gave no answer of its own.
type silence struct{ error }

func (s silence) Unwrap() error { return s.error }

// baseURLs completes the URLs. HOST and HOST:PORT mean http, as they do to
// cfssl's own client, unless there are CAs to check https with.
func (c CFSSL) baseURLs() ([]string, error) {
	const next = "write a cfssl URL as HOST:PORT, http://HOST:PORT or https://HOST:PORT"
	if len(c.URLs) == 0 {
		return nil, hint.With(errors.New("there is no cfssl URL"), next)
	}
	scheme := "http://"
	if len(c.ServerCAs) > 0 {
		scheme = "https://"
	}
	var bases []string
	for _, typed := range c.URLs {
		if strings.ContainsAny(typed, "@?#") {
			// Not quoted, as it may hold a password.
			return nil, hint.With(errors.New("a cfssl URL cannot have a user, password, query or fragment"), next)
		}
		text := strings.TrimSpace(typed)
		bare := !strings.Contains(text, "://")
		if bare {
			text = scheme + text
		}
		u, err := url.Parse(text)
		if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
			return nil, hint.With(fmt.Errorf("%.200q is not a cfssl URL", typed), next)
		}
		if bare && u.Port() == "" {
			u.Host = net.JoinHostPort(u.Hostname(), cfsslPort)
		}
		prefix, _, _ := strings.Cut(u.EscapedPath(), cfsslAPI)
		u.Path, u.RawPath = "", ""
		bases = append(bases, u.String()+strings.TrimRight(prefix, "/"))
	}
	return bases, nil
}

// client uses no proxy and follows no redirect, so a signed request goes only
// where the operator said. It keeps no connection, as the name may move.
func (c CFSSL) client() (*http.Client, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if len(c.ServerCAs) > 0 {
		cas, err := x509.ParseCertificates(bytes.Join(c.ServerCAs, nil))
		if err != nil {
			return nil, fmt.Errorf("a CA for cfssl's https is damaged: %w", err)
		}
		config.RootCAs = poolOf(cas...)
	}
	return &http.Client{
		Transport:     &http.Transport{TLSClientConfig: config, DisableKeepAlives: true, MaxResponseHeaderBytes: maxReplySize},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, nil
}

// ask tries each URL until one returns a certificate that passes check.
func (c CFSSL) ask(ctx context.Context, route string, body []byte, check func(*x509.Certificate) error) (*x509.Certificate, error) {
	bases, err := c.baseURLs()
	if err != nil {
		return nil, err
	}
	client, err := c.client()
	if err != nil {
		return nil, err
	}
	var refusal error
	var silences []string
	for i, base := range bases {
		timeout := cfsslTimeout
		if deadline, ok := ctx.Deadline(); ok {
			// A server that hangs must leave time for the rest.
			timeout = min(timeout, time.Until(deadline)/time.Duration(len(bases)-i))
		}
		client.Timeout = max(timeout, time.Millisecond)
		cert, err := post(ctx, client, base, route, body)
		if err == nil {
			if err = check(cert); err == nil {
				return cert, nil
			}
		}
		if _, silent := errors.AsType[silence](err); silent {
			silences = append(silences, fmt.Sprintf("%s: %.300s", base, c.redact(err)))
		} else if refusal == nil {
			refusal = fmt.Errorf("cfssl at %s: %w", base, c.redact(err))
		}
	}
	if refusal != nil {
		return nil, refusal
	}
	return nil, hint.With(fmt.Errorf("%w: %s", ErrUnavailable, strings.Join(silences, "; ")),
		"check that cfssl is running, and that the issuer can reach it")
}

// redact guards against a server that repeats the auth key in its reply.
func (c CFSSL) redact(err error) error {
	key := regexp.MustCompile("(?i)" + hex.EncodeToString(c.AuthKey))
	if len(c.AuthKey) == 0 || !key.MatchString(err.Error()) {
		return err
	}
	return errors.New(key.ReplaceAllString(err.Error(), "[auth key]"))
}

func post(ctx context.Context, client *http.Client, base, route string, body []byte) (*x509.Certificate, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, base+cfsslAPI+"/"+route, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return nil, hint.With(untrusted, "use a name that its https certificate has, and give that certificate's CA to --cfssl-tls-ca")
	}
	if err != nil {
		return nil, silence{errors.Unwrap(err)}
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxReplySize+1))
	if err != nil {
		return nil, silence{err}
	}
	if len(data) > maxReplySize {
		return nil, fmt.Errorf("its reply is larger than %d KiB", maxReplySize>>10)
	}
	return parseReply(route, response.StatusCode, data)
}

func parseReply(route string, status int, data []byte) (*x509.Certificate, error) {
	var reply struct {
		Success bool
		Result  struct{ Certificate string }
		Errors  []struct{ Message string }
	}
	err := json.Unmarshal(data, &reply)
	switch {
	case status/100 == 3:
		return nil, hint.With(errors.New("it redirects elsewhere"), "give the URL of cfssl itself")
	case status > http.StatusInternalServerError, status == http.StatusTooManyRequests, status == http.StatusInternalServerError && len(reply.Errors) == 0:
		return nil, silence{fmt.Errorf("HTTP status %d", status)}
	case len(reply.Errors) > 0:
		return nil, refusalOf(reply.Errors[0].Message)
	case status == http.StatusNotFound:
		return nil, hint.With(fmt.Errorf("it does not offer %s", route), "%s", map[string]string{
			"info":     "check the URL, and that cfssl was started with its CA and key",
			"sign":     "it probably wants an auth key: give --cfssl-auth-key",
			"authsign": "it probably has no auth key: leave out --cfssl-auth-key",
		}[route])
	case err != nil || !reply.Success || status != http.StatusOK:
		return nil, hint.With(fmt.Errorf("its reply, with HTTP status %d, is not cfssl's", status), "check the URL's port, and whether it needs https://")
	}
	decoded, _ := pem.Decode([]byte(reply.Result.Certificate))
	if decoded == nil {
		return nil, errors.New("its reply holds no certificate")
	}
	cert, err := x509.ParseCertificate(decoded.Bytes)
	if err != nil {
		return nil, fmt.Errorf("its reply holds a damaged certificate: %w", err)
	}
	return cert, nil
}

func refusalOf(message string) error {
	switch message {
	case "invalid token":
		return hint.With(errors.New("the auth key is wrong (invalid token)"), "give --cfssl-auth-key the key that this profile has in cfssl's config")
	case "authentication required":
		return hint.With(errors.New("the profile needs an auth key"), "give --cfssl-auth-key, or check the profile's name")
	case "no authentication provider":
		return hint.With(errors.New("the profile has no auth key"), "check the profile's name, or leave out --cfssl-auth-key")
	}
	return hint.With(fmt.Errorf("it refused: %.300q", message), "see cfssl's log")
}
