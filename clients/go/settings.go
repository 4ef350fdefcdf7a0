package lockyard

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// An Option sets up a [Client]. It wins over the environment variable that it names.
type Option func(*settings)

// WithAddresses names the servers, each as HOST:PORT or unix:PATH. The default is the
// comma-separated LOCKYARD_SERVER, or else 127.0.0.1:7420.
func WithAddresses(addresses ...string) Option {
	return func(s *settings) { s.addresses = slices.Clone(addresses) }
}

// WithOwner sets the label that people see on this client's claims. The default is
// LOCKYARD_OWNER, or else the host and the process id.
func WithOwner(owner string) Option {
	return func(s *settings) { s.owner = owner }
}

// WithConnectTimeout sets how long a call keeps trying while no server or database answers, 5 s by
// default. A wait that a server has accepted goes on for as long as its claim can be alive.
func WithConnectTimeout(timeout time.Duration) Option {
	return func(s *settings) { s.connectTimeout = timeout }
}

// WithAPIKey sets the API key (LOCKYARD_API_KEY).
func WithAPIKey(key string) Option {
	return func(s *settings) { s.key, s.keyFile = key, "" }
}

// WithAPIKeyFile has the API key read from a file for each new connection (LOCKYARD_API_KEY_FILE).
func WithAPIKeyFile(path string) Option {
	return func(s *settings) { s.key, s.keyFile = "", path }
}

// WithTLS turns TLS on with the system's roots (LOCKYARD_TLS=1).
func WithTLS(on bool) Option {
	return func(s *settings) { s.tls = on }
}

// WithServerCA turns TLS on with the roots in a PEM file (LOCKYARD_SERVER_CA).
func WithServerCA(path string) Option {
	return func(s *settings) { s.caFile = path }
}

// WithClientCert turns mutual TLS on. The PEM files are read for each new connection
// (LOCKYARD_CLIENT_CERT and LOCKYARD_CLIENT_KEY).
func WithClientCert(certPath, keyPath string) Option {
	return func(s *settings) { s.certFile, s.certKeyFile = certPath, keyPath }
}

// WithPlaintextKey lets the API key travel without TLS to an address that is neither loopback nor a
// unix socket (LOCKYARD_ALLOW_PLAINTEXT_KEY=1).
func WithPlaintextKey(allowed bool) Option {
	return func(s *settings) { s.plaintextKey = allowed }
}

type settings struct {
	addresses                     []string
	owner                         string
	connectTimeout                time.Duration
	key, keyFile                  string
	tls, plaintextKey             bool
	caFile, certFile, certKeyFile string
}

func newSettings(options []Option) (*settings, error) {
	host, _ := os.Hostname() // a label can do without it
	s := &settings{
		addresses:      strings.Split(cmp.Or(os.Getenv("LOCKYARD_SERVER"), "127.0.0.1:7420"), ","),
		owner:          cmp.Or(os.Getenv("LOCKYARD_OWNER"), fmt.Sprintf("%s:%d", host, os.Getpid())),
		connectTimeout: 5 * time.Second,
		key:            os.Getenv("LOCKYARD_API_KEY"),
		keyFile:        os.Getenv("LOCKYARD_API_KEY_FILE"),
		caFile:         os.Getenv("LOCKYARD_SERVER_CA"),
		certFile:       os.Getenv("LOCKYARD_CLIENT_CERT"),
		certKeyFile:    os.Getenv("LOCKYARD_CLIENT_KEY"),
	}
	var err error
	if s.tls, err = flagVariable("LOCKYARD_TLS"); err != nil {
		return nil, err
	}
	if s.plaintextKey, err = flagVariable("LOCKYARD_ALLOW_PLAINTEXT_KEY"); err != nil {
		return nil, err
	}
	for _, option := range options {
		option(s)
	}
	s.tls = s.tls || s.caFile != "" || s.certFile != ""
	s.connectTimeout = min(s.connectTimeout, century)
	return s, s.check()
}

// flagVariable refuses a value that it does not know, since a typing error must not turn TLS off.
func flagVariable(name string) (bool, error) {
	on, err := strconv.ParseBool(cmp.Or(os.Getenv(name), "0"))
	if err != nil {
		return false, failure(ErrInvalidArgument, "%s must be 1 or 0", name)
	}
	return on, nil
}

func (s *settings) check() error {
	switch {
	case len(s.addresses) == 0:
		return failure(ErrInvalidArgument, "no server address was given")
	case s.connectTimeout <= 0:
		return failure(ErrInvalidArgument, "the connect timeout must be positive")
	case s.key != "" && s.keyFile != "":
		return failure(ErrInvalidArgument, "set LOCKYARD_API_KEY or LOCKYARD_API_KEY_FILE, not both")
	case (s.certFile == "") != (s.certKeyFile == ""):
		return failure(ErrInvalidArgument, "a client certificate and its key go together")
	}
	for _, path := range []*string{&s.keyFile, &s.caFile, &s.certFile, &s.certKeyFile} {
		if err := anchor(path); err != nil {
			return err
		}
	}
	key, err := s.apiKey()
	if err != nil {
		return err
	}
	for i := range s.addresses {
		s.addresses[i] = strings.TrimSpace(s.addresses[i])
		local, err := isLocal(s.addresses[i])
		if err != nil {
			return err
		}
		if key != "" && !local && !s.tls && !s.plaintextKey {
			return failure(ErrInvalidArgument, "the API key would go to %q without TLS: "+
				"set LOCKYARD_SERVER_CA, LOCKYARD_TLS=1 or LOCKYARD_ALLOW_PLAINTEXT_KEY=1", s.addresses[i])
		}
	}
	_, err = s.credentials()
	return err
}

// anchor makes a path absolute, since it is read again later, perhaps from another directory.
func anchor(path *string) (err error) {
	if strings.Contains(*path, "-----BEGIN") {
		return failure(ErrInvalidArgument, "give the path of a PEM file, not its content")
	}
	if *path != "" {
		if *path, err = filepath.Abs(*path); err != nil {
			return failure(ErrInvalidArgument, "%v", err)
		}
	}
	return nil
}

// isLocal checks an address, and reports whether what is sent to it stays on this machine.
func isLocal(address string) (bool, error) {
	if path, ok := socketPath(address); ok && path != "" {
		return true, nil
	}
	if strings.Contains(address, "@") {
		// A database URL, given by mistake, has a password in it.
		return false, failure(ErrInvalidArgument, "a server's address is HOST:PORT or unix:PATH, not a URL")
	}
	host, port, _ := net.SplitHostPort(address)
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || host == "" {
		return false, failure(ErrInvalidArgument, "a server's address is HOST:PORT or unix:PATH, not %q", address)
	}
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback(), nil
}

func socketPath(address string) (string, bool) { return strings.CutPrefix(address, "unix:") }

// readFile drops a byte order mark. Its error leaves out the path, which may be the secret itself,
// given by mistake.
func readFile(path, what string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, failure(ErrInvalidArgument, "cannot read the file with %s: %v", what, errors.Unwrap(err))
	}
	return bytes.TrimPrefix(content, []byte("\uFEFF")), nil
}

func (s *settings) apiKey() (string, error) {
	key := strings.TrimSpace(s.key)
	if key == "" && s.key != "" {
		return "", failure(ErrInvalidArgument, "the API key is blank")
	}
	if s.keyFile != "" {
		content, err := readFile(s.keyFile, "the API key")
		if err != nil {
			return "", err
		}
		if key = strings.TrimSpace(string(content)); key == "" {
			return "", failure(ErrInvalidArgument, "%q has no API key", s.keyFile)
		}
	}
	if strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", failure(ErrInvalidArgument, "an API key must be printable ASCII")
	}
	return key, nil
}

func (s *settings) credentials() (credentials.TransportCredentials, error) {
	if !s.tls {
		return insecure.NewCredentials(), nil
	}
	config := &tls.Config{}
	if s.caFile != "" {
		roots, err := readFile(s.caFile, "the server's CA")
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(roots) {
			return nil, failure(ErrInvalidArgument, "%q has no PEM certificate", s.caFile)
		}
	}
	if s.certFile != "" {
		chain, err := readFile(s.certFile, "the client certificate")
		if err != nil {
			return nil, err
		}
		key, err := readFile(s.certKeyFile, "the client key")
		if err != nil {
			return nil, err
		}
		pair, err := tls.X509KeyPair(chain, key)
		if err != nil {
			return nil, failure(ErrInvalidArgument, "cannot load the client certificate: %v", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return credentials.NewTLS(config), nil
}
