package supervisor

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync/atomic"

	"github.com/miekg/dns"

	"bulkhead/internal/certs"
	"bulkhead/internal/postgres"
	"bulkhead/runtime/rpc"
)

// socketName is in the data folder, and only the front's user can connect to it.
const socketName = "serve.sock"

// The errands. Each is confined to what the operator named, by a flag or a command.
const (
	ready        rpc.Call[string, rpc.None]          = "/bulkhead.serve/Ready"
	dialDatabase rpc.Handoff[rpc.None]               = "/bulkhead.serve/DialDatabase"
	openFile     rpc.Handoff[string]                 = "/bulkhead.serve/OpenFile"
	proveDomain  rpc.Call[certs.Challenge, rpc.None] = "/bulkhead.serve/ProveDomain"
	seedFolders  rpc.Call[[]string, rpc.None]        = "/bulkhead.serve/SeedFolders"
	findInFolder rpc.Call[folderPath, bool]          = "/bulkhead.serve/FindInFolder"
	copyFolder   rpc.Stream[folderCopy, folderPiece] = "/bulkhead.serve/CopyFolder"
)

// Errands is what the supervisor may do for the front.
type Errands struct {
	DataDir  string
	FrontUID int
	// Database is nil if that is outside.
	Database *postgres.Server
	// Files are the certificate and its key, which a renewal may leave readable by root alone.
	Files []string
	// DNSCommand, if set, is the program that proves a domain, and DNSNames the records that it may change.
	DNSCommand string
	DNSNames   []string
}

var (
	errNotNamed    = errors.New("the operator has not named that")
	challengeValue = regexp.MustCompile(`^[A-Za-z0-9_-]{43}$`) // RFC 8555, section 8.4
)

func (e Errands) serve() (addresses <-chan string, stop func(), _ error) {
	listener, err := rpc.Socket(filepath.Join(e.DataDir, socketName)).Listen(e.FrontUID)
	if err != nil {
		return nil, nil, err
	}
	var server rpc.Server
	var none rpc.None
	// A front that has served may have been taken over, so only the first is believed about folders.
	var served atomic.Bool
	readied, folders := make(chan string), Folders(e.DataDir)
	ready.Handle(&server, func(ctx context.Context, address string) (rpc.None, error) {
		served.Store(true)
		select {
		case readied <- address:
		case <-ctx.Done():
		}
		return none, nil
	})
	dialDatabase.Handle(&server, func(ctx context.Context, _ rpc.None) (rpc.Descriptor, error) {
		if e.Database == nil {
			return nil, errNotNamed
		}
		conn, err := e.Database.Dial(ctx)
		socket, _ := conn.(rpc.Descriptor)
		return socket, err
	})
	openFile.Handle(&server, func(_ context.Context, path string) (rpc.Descriptor, error) {
		if !slices.Contains(e.Files, path) {
			return nil, errNotNamed
		}
		return os.Open(path)
	})
	proveDomain.Handle(&server, func(ctx context.Context, c certs.Challenge) (rpc.None, error) {
		if e.DNSCommand == "" || !slices.Contains(e.DNSNames, dns.CanonicalName(c.Name)) || !challengeValue.MatchString(c.Value) {
			return none, errNotNamed
		}
		return none, certs.RunCommand(ctx, e.DNSCommand, c)
	})
	seedFolders.Handle(&server, func(_ context.Context, paths []string) (rpc.None, error) {
		if served.Load() {
			return none, nil
		}
		return none, folders.Seed(paths)
	})
	findInFolder.Handle(&server, folders.find)
	copyFolder.Handle(&server, folders.copy)
	return readied, server.Serve(listener), nil
}

// Client is the front's side of the errands.
type Client struct{ rpc *rpc.Client }

// NewClient returns one for the supervisor of a data folder.
func NewClient(dataDir string) Client {
	return Client{rpc.NewClient(rpc.Socket(filepath.Join(dataDir, socketName)))}
}

// Ready says that the front serves at an address, as its successors then do.
func (c Client) Ready(ctx context.Context, address string) error {
	_, err := ready.Do(ctx, c.rpc, address)
	return err
}

// DialDatabase returns a socket to Bulkhead's own PostgreSQL.
func (c Client) DialDatabase(ctx context.Context) (net.Conn, error) {
	return dialDatabase.Conn(ctx, c.rpc, rpc.None{})
}

// OpenFile opens one of Errands.Files.
func (c Client) OpenFile(path string) (*os.File, error) {
	return openFile.File(context.Background(), c.rpc, path)
}

// ProveDomain runs Errands.DNSCommand.
func (c Client) ProveDomain(ctx context.Context, challenge certs.Challenge) error {
	_, err := proveDomain.Do(ctx, c.rpc, challenge)
	return err
}

// SeedFolders is Folders.Seed. It comes before Ready.
func (c Client) SeedFolders(ctx context.Context, paths []string) error {
	_, err := seedFolders.Do(ctx, c.rpc, paths)
	return err
}
