package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"bulkhead/internal/certs"
	"bulkhead/internal/seal"
	"bulkhead/runtime/bucket"
)

// storeFlags say where a cluster's bucket is.
type storeFlags struct{ store, storeKey string }

func (f *storeFlags) addStoreFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.store, "store", "", "a cluster's bucket, as s3://BUCKET/PREFIX; the AWS variables give its region, endpoint and credentials")
	flags.StringVar(&f.storeKey, "store-key", "", "random text that encrypts all that is in that bucket; prefer the variable")
}

func (f *storeFlags) openBucket(ctx context.Context) (*bucket.Bucket, error) {
	key, err := seal.New(f.storeKey)
	if err != nil {
		return nil, fmt.Errorf("--store-key: %w", err)
	}
	opened, err := bucket.Open(ctx, f.store, key)
	if err != nil {
		return nil, fmt.Errorf("--store: %w", err)
	}
	return opened, nil
}

// addClusterFlags is for the commands that work on a cluster too.
func (s *storage) addClusterFlags(flags *pflag.FlagSet) {
	s.addStoreFlags(flags)
	flags.StringVar(&s.clusterKey, "cluster-key", "", "random text that encrypts a cluster's keys and journals in its database; prefer the variable")
}

func (s storage) clustered() bool { return s.clusterKey != "" }

func (s storage) key() (seal.Key, error) {
	key, err := seal.New(s.clusterKey)
	switch {
	case err != nil:
		return key, fmt.Errorf("--cluster-key: %w", err)
	case s.databaseURL == "":
		return key, errors.New("a cluster needs --database-url")
	case strings.TrimSpace(s.clusterKey) == strings.TrimSpace(s.storeKey):
		return key, errors.New("--cluster-key and --store-key must differ, since workers have the latter")
	}
	return key, nil
}

// nodeFlags say who a front or a worker of a cluster is.
type nodeFlags struct{ name, certDir string }

func (f *nodeFlags) addNodeFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.name, "node-name", "", "what the operator's Nodes page calls it (default: the host's name)")
	flags.StringVar(&f.certDir, "cluster-cert", "", "a folder with tls.crt, tls.key and ca.crt, for TLS inside the cluster")
}

// load fills in the name, and reads the certificate, which must be for role.
func (f *nodeFlags) load(role string, log *slog.Logger) (mutual certs.Mutual, err error) {
	if f.name == "" {
		if f.name, err = os.Hostname(); err != nil {
			return mutual, err
		}
	}
	if f.certDir == "" {
		return mutual, errors.New("a cluster needs --cluster-cert; for one host, run bulkhead serve")
	}
	if mutual, err = certs.LoadMutual(f.certDir, role, log); err != nil {
		return mutual, fmt.Errorf("--cluster-cert: %w", err)
	}
	return mutual, nil
}

// peerFlags say how a cluster's front finds the rest.
type peerFlags struct {
	nodeFlags
	workers              []string
	listen, metricsToken string
}

func (f *peerFlags) addFlags(flags *pflag.FlagSet) {
	f.addNodeFlags(flags)
	addWorkersFlag(flags, &f.workers)
	flags.StringVar(&f.listen, "peer-listen", "", "the IP address and port at which other fronts reach this one")
	flags.StringVar(&f.metricsToken, "metrics-token", "", "the bearer token of /metrics (default: the one in the data folder); prefer the variable")
}

func addWorkersFlag(flags *pflag.FlagSet, workers *[]string) {
	flags.StringSliceVar(workers, "workers", nil, "HOST:PORT, where each address of the host is a worker's (repeats)")
}

func (f *peerFlags) check() error {
	if address, err := netip.ParseAddrPort(f.listen); err != nil || address.Addr().IsUnspecified() {
		return fmt.Errorf("--peer-listen %q must be an address that other fronts can reach, such as 10.0.0.5:7444", f.listen)
	}
	if len(f.workers) == 0 {
		return errors.New("a cluster needs --workers")
	}
	for _, name := range f.workers {
		if _, _, err := net.SplitHostPort(name); err != nil {
			return fmt.Errorf("--workers %q is not HOST:PORT, such as workers.example.com:7443", name)
		}
	}
	return nil
}
