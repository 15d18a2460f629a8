package postgres

import (
	"bufio"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const holderVariable = "BULKHEAD_TEST_HOLD_DATABASE"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dataDir string) *DB {
	t.Helper()
	db, err := Open(t.Context(), Config{DataDir: dataDir, Log: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return db
}

func query(t *testing.T, db *DB, statement string) (value string) {
	t.Helper()
	must(t, db.Gorm.Raw(statement).Scan(&value).Error)
	return value
}

func serverAlive(t *testing.T, dataDir string) bool {
	t.Helper()
	_, err := os.Stat(filepath.Join(dataDir, clusterName, "postmaster.pid"))
	return err == nil
}

// TestHolder is the process that TestClusterLifecycle kills.
func TestHolder(t *testing.T) {
	dataDir := os.Getenv(holderVariable)
	if dataDir == "" {
		t.Skip("runs only as a child of TestClusterLifecycle")
	}
	fmt.Println(open(t, dataDir).cluster.serverPID(t.Context()))
	_, _ = os.Stdin.Read(make([]byte, 1))
}

// The steps share one cluster, because creating it is the slow part.
func TestClusterLifecycle(t *testing.T) {
	private := t.TempDir()
	must(t, os.Chmod(private, 0o700))
	dataDir := filepath.Join(private, strings.Repeat("long, 'odd' name ", 10))
	must(t, os.MkdirAll(filepath.Join(dataDir, clusterName+".new", "half-made"), 0o700))

	t.Run("starts in a private, long, half-made folder and stops with its last user", func(t *testing.T) {
		first := open(t, dataDir)
		must(t, first.Gorm.Exec("CREATE TABLE kept AS SELECT 'yes' AS value").Error)
		if listens := query(t, first, "SHOW listen_addresses"); listens != "" {
			t.Errorf("the server listens on %q", listens)
		}
		for _, dir := range []string{private, dataDir, filepath.Join(dataDir, clusterName)} {
			if info, err := os.Stat(dir); err != nil || info.Mode().Perm() != 0o700 {
				t.Errorf("%s: %v, %v", dir, info, err)
			}
		}
		if group, err := unix.Getpgid(first.cluster.serverPID(t.Context())); err != nil || group == unix.Getpgrp() {
			t.Errorf("the server is in process group %d, %v", group, err)
		}
		second := open(t, dataDir)
		must(t, first.Close())
		second.Pool.Reset()
		if !serverAlive(t, dataDir) || query(t, second, "SELECT value FROM kept") != "yes" {
			t.Fatal("the first to leave stopped the server")
		}
		must(t, second.Close())
		if serverAlive(t, dataDir) {
			t.Fatal("the last to leave did not stop the server")
		}
	})

	t.Run("adopts the server of a killed process", func(t *testing.T) {
		holder := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestHolder$")
		holder.Env = append(os.Environ(), holderVariable+"="+dataDir)
		_, err := holder.StdinPipe()
		must(t, err)
		out, err := holder.StdoutPipe()
		must(t, err)
		must(t, holder.Start())
		pid, err := bufio.NewReader(out).ReadString('\n')
		must(t, err)
		must(t, holder.Process.Kill())
		_ = holder.Wait()

		db := open(t, dataDir)
		if got := fmt.Sprintln(db.cluster.serverPID(t.Context())); got != pid {
			t.Errorf("the server is %q, and the killed process left %q", got, pid)
		}
		must(t, db.Close())
		if serverAlive(t, dataDir) {
			t.Fatal("the adopted server was not stopped")
		}
	})

	t.Run("restarts a killed server", func(t *testing.T) {
		db := open(t, dataDir)
		pid := db.cluster.serverPID(t.Context())
		if pid <= 0 {
			t.Fatal("no server is listening")
		}
		ended, err := unix.PidfdOpen(pid, 0)
		must(t, err)
		defer func() { _ = unix.Close(ended) }()
		must(t, unix.Kill(pid, unix.SIGKILL))
		for err = syscall.EINTR; err == syscall.EINTR; { //nolint:errorlint // Poll returns a bare errno.
			_, err = unix.Poll([]unix.PollFd{{Fd: int32(ended), Events: unix.POLLIN}}, -1)
		}
		// A child that was only just forked still has the listening socket, and resets this when it closes that.
		if conn, err := db.cluster.dial(t.Context()); err == nil {
			_, _ = conn.Read(make([]byte, 1))
			_ = conn.Close()
		}
		db.Pool.Reset()
		if query(t, db, "SELECT value FROM kept") != "yes" {
			t.Fatal("the data is gone")
		}
	})

	t.Run("serves as an outside server", func(t *testing.T) {
		own := open(t, dataDir)
		db, err := Open(t.Context(), Config{URL: fmt.Sprintf("postgres://%s@/postgres?host=/proc/self/fd/%d", superuser, own.cluster.handle.Fd())})
		must(t, err)
		if query(t, db, "SELECT value FROM kept") != "yes" || db.Close() != nil || !serverAlive(t, dataDir) {
			t.Fatal("a connection by URL should read the data and leave the server running")
		}
	})

	t.Run("takes over a cluster that root copied", func(t *testing.T) {
		if os.Geteuid() != 0 {
			t.Skip("only root runs the server as another user")
		}
		must(t, filepath.WalkDir(dataDir, func(path string, _ os.DirEntry, _ error) error { return os.Lchown(path, 0, 0) }))
		if query(t, open(t, dataDir), "SELECT value FROM kept") != "yes" {
			t.Fatal("the data is gone")
		}
	})

	t.Run("names the version that a cluster needs", func(t *testing.T) {
		must(t, os.WriteFile(filepath.Join(dataDir, clusterName, "PG_VERSION"), []byte("999\n"), 0o600))
		if _, err := Open(t.Context(), Config{DataDir: dataDir}); err == nil || !strings.Contains(err.Error(), "postgresql-999") {
			t.Fatalf("got %v", err)
		}
	})
}

func TestErrorsHideThePassword(t *testing.T) {
	hangsUp, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = hangsUp.Close() }()
	go func() {
		for conn, err := hangsUp.Accept(); err == nil; conn, err = hangsUp.Accept() {
			_ = conn.Close()
		}
	}()
	at := hangsUp.Addr().String()
	for _, url := range []string{
		"postgres://me:hunter2@" + at + "/db",
		"postgres://me@" + at + "/db?password=hunter2&sslmode=wrong",
		"postgres://me:hunter2%zz@" + at + "/db",
		"password = 'hunter2",
	} {
		if _, err := Open(t.Context(), Config{URL: url}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestNewestServerWins(t *testing.T) {
	root := t.TempDir()
	if _, err := newestUnder(root); err == nil {
		t.Error("found a server in an empty folder")
	}
	for _, file := range []string{"9/bin/postgres", "9/bin/initdb", "16/bin/postgres", "16/bin/initdb", "17/bin/psql"} {
		must(t, os.MkdirAll(filepath.Join(root, filepath.Dir(file)), 0o700))
		must(t, os.WriteFile(filepath.Join(root, file), nil, 0o700))
	}
	if found, err := newestUnder(root); found.Major != 16 {
		t.Errorf("found %+v, %v", found, err)
	}
}
