//go:build compat

package compat

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"bulkhead/e2e/harness"
)

// localMySQL starts a MariaDB on loopback that lets anyone in and has one row, and returns its port.
func localMySQL(t *testing.T) string {
	dir := t.TempDir()
	rows := filepath.Join(dir, "rows.sql")
	harness.Must(t, os.WriteFile(rows, []byte("CREATE DATABASE birds;\nCREATE TABLE birds.birds AS SELECT 'albatross' AS name;\n"), 0o600))
	free, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	harness.Must(t, err)
	harness.Must(t, free.Close())
	port := strconv.Itoa(free.Addr().(*net.TCPAddr).Port)
	server := exec.CommandContext(t.Context(), "mariadbd", "--no-defaults", "--user=root", "--skip-grant-tables", "--datadir="+dir, "--socket=socket",
		"--bind-address=127.0.0.1", "--port="+port, "--init-file="+rows)
	harness.Must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // The test's end kills it.
	harness.Until(t, "MariaDB listens", func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", free.Addr().String())
		return err == nil && conn.Close() == nil
	})
	return port
}
