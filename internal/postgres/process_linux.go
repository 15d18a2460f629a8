package postgres

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"bulkhead/internal/owner"
)

// inheritedDir is how PostgreSQL's programs name the cluster: by a descriptor
// that they inherit. So they need no right to the folders above it, and the
// socket's path is always short.
const inheritedDir = "/proc/self/fd/3"

const maxLogBytes = 8 << 20

var serverSettings = []string{
	"listen_addresses=",
	"port=5432",
	"unix_socket_directories=" + inheritedDir,
	"unix_socket_permissions=0700",
	// Statements and the details of their errors may quote secrets.
	"log_min_error_statement=panic",
	"log_error_verbosity=terse",
	"log_checkpoints=off",
}

var disposableSettings = []string{"fsync=off", "synchronous_commit=off", "full_page_writes=off", "max_connections=200"}

func (c *cluster) command(ctx context.Context, program string, dir *os.File, args ...string) (*exec.Cmd, error) {
	binaries, err := BinariesFor(filepath.Dir(c.dir))
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, filepath.Join(binaries.Dir, program), append([]string{"-D", inheritedDir}, args...)...)
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=/usr/bin:/bin", "LC_ALL=C", "TZ=UTC"}
	cmd.ExtraFiles = []*os.File{dir}
	// In a session of its own, Ctrl-C does not reach it before Bulkhead has drained.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Credential: c.user}
	return cmd, nil
}

// ensureCreated builds the cluster beside its final place and renames it, so
// that a cluster either is whole or does not exist.
func (c *cluster) ensureCreated(ctx context.Context) error {
	if entries, _ := os.ReadDir(c.dir); len(entries) > 0 {
		if _, err := os.Stat(filepath.Join(c.dir, "PG_VERSION")); err != nil {
			return fmt.Errorf("%s is not a PostgreSQL cluster: move it away, or restore it from a backup", c.dir)
		}
		return nil
	}
	draft := c.dir + ".new"
	if err := removeDraft(ctx, draft); err != nil {
		return fmt.Errorf("remove a half-made database: %w", err)
	}
	if err := os.Mkdir(draft, 0o700); err != nil {
		return err
	}
	c.log.Info("creating the database", "folder", c.dir)
	if err := c.initdb(ctx, draft); err != nil {
		return errors.Join(err, removeDraft(context.WithoutCancel(ctx), draft))
	}
	// Unlike os.Rename, this replaces an empty folder.
	if err := unix.Rename(draft, c.dir); err != nil {
		return fmt.Errorf("move the new database to %s: %w", c.dir, err)
	}
	parent, err := os.Open(filepath.Dir(c.dir))
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

// removeDraft first waits for an initdb that outlived the run which started it.
func removeDraft(ctx context.Context, draft string) error {
	dir, err := os.Open(draft)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer unlock(dir)
	if err := waitLock(ctx, dir, unix.LOCK_EX); err != nil {
		return err
	}
	return os.RemoveAll(draft)
}

func (c *cluster) initdb(ctx context.Context, draft string) error {
	dir, err := os.Open(draft)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	if err := errors.Join(waitLock(ctx, dir, unix.LOCK_EX), c.handOver(draft)); err != nil {
		return err
	}
	// The socket lies in a folder that only the server's user and root can
	// enter, and there is no other listener: reaching it is the credential.
	args := []string{"--username", superuser, "--auth-local=trust", "--auth-host=reject", "--encoding=UTF8", "--locale=C", "--data-checksums"}
	if c.disposable {
		args = append(args, "--no-sync")
	}
	cmd, err := c.command(ctx, "initdb", dir, args...)
	if err != nil {
		return err
	}
	cmd.Cancel = func() error { return unix.Kill(-cmd.Process.Pid, unix.SIGKILL) }
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("create the database (%w): %s", errors.Join(err, ctx.Err()), lastLines(output))
	}
	return nil
}

// handOver gives dir to the server's user. A cluster that was copied from
// another host arrives with another owner.
func (c *cluster) handOver(dir string) error {
	if err := os.Chmod(dir, 0o700); err != nil || c.user == nil {
		return err
	}
	return owner.GiveFolder(dir, int(c.user.Uid), int(c.user.Gid))
}

// startIfStopped starts the server and returns a channel for its end, or nil
// if some process of an earlier server is still alive.
func (c *cluster) startIfStopped() (<-chan error, error) {
	dir, err := os.Open(c.dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }() // The server's copy of the descriptor keeps the lock.
	if stopped, err := tryLock(dir, unix.LOCK_EX); !stopped {
		return nil, err
	}
	if err := c.handOver(c.dir); err != nil {
		return nil, err
	}
	// PostgreSQL would believe these if the pid in them has been reused.
	for _, stale := range []string{"postmaster.pid", socketName + ".lock"} {
		if err := os.Remove(filepath.Join(c.dir, stale)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
	}
	var args []string
	for _, setting := range serverSettings {
		args = append(args, "-c", setting)
	}
	cmd, err := c.command(context.Background(), "postgres", dir, args...)
	if err != nil {
		return nil, err
	}
	if c.disposable {
		for _, setting := range disposableSettings {
			cmd.Args = append(cmd.Args, "-c", setting)
		}
		cmd.SysProcAttr.Pdeathsig = syscall.SIGQUIT
	}
	// A file, not a pipe: the server may outlive this process.
	log, err := openLog(c.dir + ".log")
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log
	return run(cmd)
}

// run starts cmd on a thread that lives as long as it does, because Pdeathsig
// fires when the starting thread ends.
func run(cmd *exec.Cmd) (<-chan error, error) {
	started, exited := make(chan error), make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // ProcessState says the same, and covers status 0.
			exited <- errors.New(cmd.ProcessState.String())
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start PostgreSQL: %w", err)
	}
	return exited, nil
}

func openLog(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxLogBytes {
		if err := os.Rename(path, path+".old"); err != nil {
			return nil, err
		}
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

func tail(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	return lastLines(text)
}

func lastLines(text []byte) string {
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-6):], "\n")
}
