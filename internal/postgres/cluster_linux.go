package postgres

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sys/unix"
)

const (
	clusterName = "postgres"
	socketName  = ".s.PGSQL.5432"
	superuser   = "bulkhead"
	// Recovery after a power cut replays the log, which is slow on a slow disk.
	startTimeout = 5 * time.Minute
	stopTimeout  = time.Minute
)

// cluster is this process's share in the cluster of a data folder. Three file
// locks, which the kernel releases however a process ends, hold all the state:
//
//	postgres.gate   exclusive, while someone creates, starts or stops the server
//	postgres.users  shared, by each process that has the database open
//	postgres/       exclusive, by the server's own processes while any is alive
type cluster struct {
	dir        string
	disposable bool
	log        *slog.Logger
	user       *syscall.Credential

	users *os.File
	// handle names the socket by a path that is short however long dir is.
	handle *os.File
}

func joinCluster(ctx context.Context, cfg Config) (*cluster, error) {
	if cfg.DataDir == "" {
		return nil, errors.New("the database needs a data folder or a URL")
	}
	dataDir, err := filepath.Abs(cfg.DataDir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return nil, fmt.Errorf("create the data folder: %w", err)
	}
	c := &cluster{dir: filepath.Join(dataDir, clusterName), disposable: cfg.Disposable, log: cfg.Log}
	if c.user, err = serverUser(); err != nil {
		return nil, err
	}
	if err := c.gated(ctx, c.enter); err != nil {
		return nil, err
	}
	if err := c.gated(ctx, c.ensureRunning); err != nil {
		return nil, errors.Join(err, c.leave())
	}
	return c, nil
}

func (c *cluster) gated(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("gave up on PostgreSQL after %s: see %s.log", startTimeout, c.dir))
	defer cancel()
	gate, err := lockFile(ctx, c.dir+".gate", unix.LOCK_EX)
	if err != nil {
		return fmt.Errorf("lock the database folder: %w", err)
	}
	defer unlock(gate)
	return step(ctx)
}

func (c *cluster) enter(ctx context.Context) (err error) {
	if err := c.ensureCreated(ctx); err != nil {
		return err
	}
	if c.handle, err = os.Open(c.dir); err != nil {
		return err
	}
	if c.users, err = lockFile(ctx, c.dir+".users", unix.LOCK_SH); err != nil {
		return errors.Join(err, c.handle.Close())
	}
	return nil
}

// ensureRunning returns once the server accepts connections, whoever started it.
func (c *cluster) ensureRunning(ctx context.Context) error {
	var exited <-chan error
	for {
		if exited == nil {
			var err error
			if exited, err = c.startIfStopped(); err != nil {
				return err
			}
		}
		if c.accepting(ctx) {
			return nil
		}
		select {
		case err := <-exited:
			return fmt.Errorf("PostgreSQL stopped while starting (%w): %s", err, tail(c.dir+".log"))
		default:
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
}

// accepting reports whether the server is past recovery. It counts any other
// refusal as an answer, so that the real connection reports it.
func (c *cluster) accepting(ctx context.Context) bool {
	pool, err := c.poolConfig()
	if err != nil {
		return true
	}
	cfg := &pool.ConnConfig.Config
	cfg.DialFunc = func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dial(ctx) }
	conn, err := pgconn.ConnectConfig(ctx, cfg)
	if err == nil {
		_ = conn.Close(ctx)
		return true
	}
	const cannotConnectNow = "57P03"
	refusal, answered := errors.AsType[*pgconn.PgError](err)
	return answered && refusal.Code != cannotConnectNow
}

func (c *cluster) dial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d/%s", c.handle.Fd(), socketName))
}

// dialOrRestart brings back a server that died, say at the hands of the OOM killer.
func (c *cluster) dialOrRestart(ctx context.Context) (net.Conn, error) {
	conn, err := c.dial(ctx)
	if !errors.Is(err, unix.ECONNREFUSED) && !errors.Is(err, unix.ENOENT) {
		return conn, err
	}
	c.log.Warn("PostgreSQL is not running; starting it again", "log", c.dir+".log")
	if err := c.gated(ctx, c.ensureRunning); err != nil {
		return nil, err
	}
	return c.dial(ctx)
}

func (c *cluster) poolConfig() (*pgxpool.Config, error) { return ownConfig(c.dialOrRestart) }

// ownConfig is for Bulkhead's own cluster, which dial reaches.
func ownConfig(dial func(context.Context) (net.Conn, error)) (*pgxpool.Config, error) {
	// Each setting is spelled out so that the operator's PG* variables don't apply.
	cfg, err := pgxpool.ParseConfig("host=/bulkhead port=5432 dbname=postgres sslmode=disable target_session_attrs=any user=" + superuser)
	if err != nil {
		return nil, fmt.Errorf("configure the database connection; check the PG* environment variables: %w", err)
	}
	cfg.MaxConns = maxConns
	cfg.ConnConfig.RuntimeParams = map[string]string{}
	cfg.ConnConfig.DialFunc = func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }
	return cfg, nil
}

// leave gives up this process's share, and stops the server if it was the last.
func (c *cluster) leave() error {
	defer func() { _ = c.handle.Close() }()
	defer unlock(c.users)
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	return c.gated(ctx, func(ctx context.Context) error {
		// Released inside the gate, or two that leave together would each see the other.
		defer func() { _ = unix.Flock(int(c.users.Fd()), unix.LOCK_UN) }()
		if last, err := tryLock(c.users, unix.LOCK_EX); !last {
			return err
		}
		return c.stop(ctx)
	})
}

// stop asks for a fast shutdown and waits until every server process is gone.
func (c *cluster) stop(ctx context.Context) error {
	for asked := false; ; {
		if gone, err := tryLock(c.handle, unix.LOCK_EX); gone || err != nil {
			return errors.Join(err, unix.Flock(int(c.handle.Fd()), unix.LOCK_UN))
		}
		if !asked {
			if pid := c.serverPID(ctx); pid > 0 {
				asked = unix.Kill(pid, unix.SIGINT) == nil
			}
		}
		if err := pause(ctx); err != nil {
			return fmt.Errorf("stop PostgreSQL in %s: %w", c.dir, err)
		}
	}
}

// serverPID asks the kernel who listens on the socket, or returns 0. Unlike a
// pid file, that can't name a stranger who was given the number since.
func (c *cluster) serverPID(ctx context.Context) (pid int) {
	conn, err := c.dial(ctx)
	if err != nil {
		return 0
	}
	defer func() { _ = conn.Close() }()
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Control(func(fd uintptr) {
		if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			pid = int(peer.Pid)
		}
	})
	return pid
}
