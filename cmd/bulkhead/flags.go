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

// flagsFromEnvironment gives each flag that wasn't passed the value of its
// variable. The values of a flag that repeats are separated by commas.
func flagsFromEnvironment(flags *pflag.FlagSet, lookup func(string) (string, bool)) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := variableOf(flag)
		if value, _ := lookup(variable); value != "" && !flag.Changed && flag.Name != "help" && flag.Name != "version" {
			if err := flag.Value.Set(value); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", variable, err))
			}
		}
	})
	return errors.Join(errs...)
}

func variableOf(flag *pflag.Flag) string {
	return "BULKHEAD_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
}

func addDataDirFlag(flags *pflag.FlagSet, dir *string) {
	flags.StringVar(dir, "data-dir", "/var/lib/bulkhead", "the folder for the database, keys, images and snapshots")
}

// storage says where an instance keeps its state. Every command has these flags.
type storage struct {
	dataDir     string
	databaseURL string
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
	listen        string
	domain        string
	https         bool
	signIn        signInFlags
	tls           tlsFlags
	telemetry     telemetryFlags
	drainTimeout  time.Duration
	sleepTimeout  time.Duration
	answerTimeout time.Duration
	buildTimeout  time.Duration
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
	errs = append(errs, s.checkStripe())
	if s.limits.MemoryMB < 0 {
		errs = append(errs, errors.New("--sandbox-memory-mb can't be negative"))
	}
	for name, mb := range map[string]int{"disk-budget-mb": s.limits.DiskBudgetMB, "tenant-disk-mb": s.limits.TenantDiskMB, "disk-reserve-mb": s.limits.DiskReserveMB} {
		if mb < 0 || mb > 1<<40 {
			errs = append(errs, fmt.Errorf("--%s must be from 0 to 2^40", name))
		}
	}
	errs = append(errs, s.tls.check(s.domain), s.logs.check(), s.telemetry.check())
	for name, limit := range map[string]time.Duration{"drain-timeout": s.drainTimeout, "sleep-timeout": s.sleepTimeout, "start-timeout": s.limits.StartTimeout, "answer-timeout": s.answerTimeout, "build-timeout": s.buildTimeout, "pool-dormant-after": s.limits.DormantAfter} {
		if limit < time.Second {
			errs = append(errs, fmt.Errorf("--%s must be at least 1s", name))
		}
	}
	return errors.Join(append(errs, s.egress.load(), s.signIn.check(), checkDriverName(s.driver))...)
}

// binDir is the folder of this program, which holds its other parts.
func binDir() (string, error) {
	self, err := os.Executable()
	return filepath.Dir(self), err
}
