package harness

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"testing"

	"bulkhead/internal/postgres"
	"bulkhead/internal/postgres/pgtest"
)

// ServeLoopback serves TCP on the host's loopback until the test ends.
func ServeLoopback(t *testing.T, serve func(net.Conn)) netip.AddrPort {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				serve(conn)
				_ = conn.Close()
			}()
		}
	}()
	return netip.MustParseAddrPort(listener.Addr().String())
}

// LocalDatabase puts a database with one row on a loopback port. It returns the
// port, and the rest of a connection string. The caller's TestMain uses pgtest.Run.
func LocalDatabase(t *testing.T) (port uint16, user, name string) {
	db := pgtest.New(t)
	if err := db.Gorm.Exec("CREATE TABLE birds AS SELECT 'albatross' AS name").Error; err != nil {
		t.Fatal(err)
	}
	return OnLoopback(t, db)
}

// OnLoopback does the same for a database of the caller's.
func OnLoopback(t *testing.T, db *postgres.DB) (port uint16, user, name string) {
	config := db.Pool.Config().ConnConfig
	address := ServeLoopback(t, func(client net.Conn) {
		server, err := config.DialFunc(context.WithoutCancel(t.Context()), "unix", "")
		if err != nil {
			return
		}
		go func() {
			_, err := io.Copy(server, client)
			_ = errors.Join(err, server.Close())
		}()
		_, _ = io.Copy(client, server)
	})
	return address.Port(), config.User, config.Database
}
