package main

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/net/http/httpproxy"

	"bulkhead/cmd/bulkhead/supervisor"
	"bulkhead/internal/netguard"
	"bulkhead/internal/netrule"
	"bulkhead/runtime/egress"
	"bulkhead/runtime/rpc"
)

// egressFlags say how sandboxes, and URLs that tenants give, reach the network.
type egressFlags struct {
	resolve, allowPrivate, caFiles []string
	connections, megabytes         int

	// These are set by load.
	dialer *netguard.Dialer
	// trust is the certificates of caFiles, in PEM.
	trust string
}

func (f *egressFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.resolve, "egress-resolve", nil, "resolve a name that sandboxes may reach to a fixed address, as NAME=IP (repeats)")
	flags.StringSliceVar(&f.allowPrivate, "egress-allow-private", nil, "let every tenant's rules reach a private or loopback range, as a CIDR (repeats)")
	flags.StringSliceVar(&f.caFiles, "egress-ca", nil, "a PEM file of certificates that Bulkhead and the servers trust for outside hosts (repeats)")
	flags.IntVar(&f.connections, "egress-connections", egress.DefaultConnections, "the most connections that a sandbox may have open")
	flags.IntVar(&f.megabytes, "egress-mb-per-second", egress.DefaultBytesPerSecond>>20, "the most that a sandbox may send and receive in a second, in MiB")
}

func (f *egressFlags) limits() egress.Limits {
	return egress.Limits{Connections: f.connections, BytesPerSecond: f.megabytes << 20}
}

// load checks the flags and reads the files that they name.
func (f *egressFlags) load() error {
	var errs []error
	f.dialer = &netguard.Dialer{Rails: &netguard.Rails{}, Resolve: map[string]netip.Addr{}, Proxy: httpproxy.FromEnvironment().ProxyFunc()}
	for _, pair := range f.resolve {
		name, text, _ := strings.Cut(pair, "=")
		address, err := netip.ParseAddr(text)
		if name = netrule.Canonical(name); err != nil || !netrule.IsName(name) {
			errs = append(errs, fmt.Errorf("--egress-resolve %q is not NAME=IP, such as mirror.example.com=10.0.0.5", pair))
		}
		f.dialer.Resolve[name] = address
	}
	for _, text := range f.allowPrivate {
		prefix, err := netip.ParsePrefix(text)
		if address, notAddress := netip.ParseAddr(text); notAddress == nil {
			prefix, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("--egress-allow-private %q is not a CIDR, such as 10.1.0.0/16", text))
		}
		f.dialer.AllowPrivate = append(f.dialer.AllowPrivate, prefix)
	}
	if f.connections < 1 || f.connections > 1<<16 || f.megabytes < 1 || f.megabytes > 1<<20 {
		errs = append(errs, errors.New("--egress-connections must be from 1 to 65536, and --egress-mb-per-second from 1 to 1048576"))
	}
	return errors.Join(append(errs, f.loadTrust())...)
}

func (f *egressFlags) loadTrust() (err error) {
	f.trust = ""
	for _, path := range f.caFiles {
		rest, err := os.ReadFile(path)
		if err != nil {
			return fmt.Errorf("--egress-ca: %w", err)
		}
		before := len(f.trust)
		// Only certificates are taken, since the result goes into guests and the file may hold a key.
		for block, rest := pem.Decode(rest); block != nil; block, rest = pem.Decode(rest) {
			if _, err := x509.ParseCertificate(block.Bytes); err == nil {
				f.trust += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: block.Bytes}))
			}
		}
		if len(f.trust) == before {
			return fmt.Errorf("--egress-ca: %s holds no certificate in PEM", path)
		}
	}
	if f.trust != "" {
		if f.dialer.Roots, err = x509.SystemCertPool(); err != nil {
			return fmt.Errorf("read the host's certificates: %w", err)
		}
		f.dialer.Roots.AppendCertsFromPEM([]byte(f.trust))
	}
	return nil
}

// egressVariables are all that the egress process gets of the environment, in either case.
var egressVariables = []string{"HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "GODEBUG", "GOMAXPROCS", "TZ"}

// ordersFD is the listener on which the egress process takes its worker's orders.
const ordersFD = 3

// egressRunner is worker.Config's RunEgress. It runs the worker's own program, whatever has been installed since.
func egressRunner(flags *pflag.FlagSet, as account) func(context.Context, *net.UnixListener, rpc.Socket) error {
	env := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return !slices.Contains(egressVariables, strings.ToUpper(name))
	})
	return func(ctx context.Context, orders *net.UnixListener, worker rpc.Socket) error {
		file, err := orders.File()
		if err != nil {
			return err
		}
		args := append(argsFor("egress", flags, new(egressFlags).addFlags, isSet), "--worker="+string(worker), fmt.Sprint("--uid=", as.uid), fmt.Sprint("--gid=", as.gid))
		child, err := supervisor.StartChild("/proc/self/exe", args, env, true, file)
		if _ = file.Close(); err != nil {
			return err
		}
		defer context.AfterFunc(ctx, func() { child.Signal(os.Kill) })()
		return child.Wait()
	}
}

func newEgressCommand() *cobra.Command {
	var flags egressFlags
	var as account
	var worker string
	cmd := &cobra.Command{
		Use: "egress", Short: "The role that is sandboxes' way out, which the worker starts", Args: cobra.NoArgs, Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			supervisor.EndWithParent()
			file := os.NewFile(ordersFD, "orders")
			orders, err := net.FileListener(file)
			if err := cmp.Or(err, file.Close(), flags.load(), as.become()); err != nil {
				return err
			}
			egress.Run(cmd.Context(), orders, rpc.Socket(worker), flags.dialer, flags.limits())
			return nil
		},
	}
	flags.addFlags(cmd.Flags())
	cmd.Flags().StringVar(&worker, "worker", "", "the worker's socket")
	cmd.Flags().IntVar(&as.uid, "uid", firstRoleUID, "the user to become")
	cmd.Flags().IntVar(&as.gid, "gid", firstRoleUID, "the group to become")
	return cmd
}
