package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

func addDataDirFlag(flags *pflag.FlagSet, dir *string) {
	flags.StringVar(dir, "data-dir", "/var/lib/bulkhead", "the folder for the database, keys, images and snapshots")
}

// storage says where an instance keeps its state. Every command has these flags.
type storage struct {
	dataDir     string
	databaseURL string
	// These are set only for a cluster.
	clusterKey string
	storeFlags
}

func (s *storage) addFlags(flags *pflag.FlagSet) {
	addDataDirFlag(flags, &s.dataDir)
	flags.StringVar(&s.databaseURL, "database-url", "", "an outside PostgreSQL, as postgres://USER:PASSWORD@HOST/DATABASE (default: run one in the data folder)")
}

// settings are the flags of serve, and of the front.
type settings struct {
	storage
	workerSettings
	billingFlags
	listen         string
	domain         string
	https          bool
	signIn         signInFlags
	tls            tlsFlags
	telemetry      telemetryFlags
	drainTimeout   time.Duration
	sleepTimeout   time.Duration
	answerTimeout  time.Duration
	buildTimeout   time.Duration
	searchModelDir string
	sigstoreRoot   string
}

func (s *settings) addFlags(flags *pflag.FlagSet) {
	s.storage.addFlags(flags)
	s.workerSettings.addFlags(flags)
	s.billingFlags.addFlags(flags)
	s.signIn.addFlags(flags)
	s.tls.addFlags(flags)
	s.telemetry.addFlags(flags)
	flags.DurationVar(&s.drainTimeout, "drain-timeout", 30*time.Second, "how long calls in flight have to finish after SIGTERM")
	flags.DurationVar(&s.sleepTimeout, "sleep-timeout", 2*time.Minute, "how long a stop may then spend putting sandboxes to sleep")
	flags.StringVar(&s.listen, "listen", "127.0.0.1:8080", "the address to listen on")
	flags.StringVar(&s.domain, "domain", "bulkhead.localhost", "the dashboard's host name, and the parent of each server's")
	flags.BoolVar(&s.https, "https", false, "a proxy in front ends TLS: show https URLs and set secure cookies")
	flags.DurationVar(&s.answerTimeout, "answer-timeout", 30*time.Second, "how long a new server has to list its tools")
	flags.DurationVar(&s.buildTimeout, "build-timeout", 20*time.Minute, "the time limit of a server's build")
	flags.StringVar(&s.sigstoreRoot, "sigstore-root", "", "a trusted_root.json to verify provenance with (default: the public Sigstore's, which is fetched when it is needed)")
	flags.StringVar(&s.searchModelDir, "search-model", "", "the folder of the model that toolsets search with (default: search-model, beside this program)")
}

var domainName = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z]([a-z0-9-]{0,61}[a-z0-9])?$`)

// check refuses bad flags before anything is started.
func (s *settings) check() error {
	var errs []error
	if _, _, err := net.SplitHostPort(s.listen); err != nil {
		errs = append(errs, fmt.Errorf("--listen %q is not HOST:PORT, such as 127.0.0.1:8080", s.listen))
	}
	if s.domain = strings.ToLower(s.domain); !domainName.MatchString(s.domain) {
		errs = append(errs, fmt.Errorf("--domain %q is not a host name such as mcp.example.com: leave out the scheme and the port", s.domain))
	}
	timeouts := map[string]time.Duration{"drain-timeout": s.drainTimeout, "sleep-timeout": s.sleepTimeout, "answer-timeout": s.answerTimeout, "build-timeout": s.buildTimeout}
	return errors.Join(append(errs, s.checkStripe(), s.tls.check(s.domain), s.telemetry.check(), checkTimeouts(timeouts), s.workerSettings.check(), s.signIn.check())...)
}

func checkTimeouts(byFlag map[string]time.Duration) (err error) {
	for name, limit := range byFlag {
		if limit < time.Second {
			err = errors.Join(err, fmt.Errorf("--%s must be at least 1s", name))
		}
	}
	return err
}

// binDir is the folder of this program, which holds its other parts.
func binDir() (string, error) {
	self, err := os.Executable()
	return filepath.Dir(self), err
}
