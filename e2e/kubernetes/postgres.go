package kubernetes

import (
	"context"
	"crypto/rand"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"bulkhead/internal/postgres"
)

// Postgres is a PostgreSQL server in the hub.
type Postgres struct {
	// URL works as it is in pods. The test connects with Connect.
	URL string

	c        *Cluster
	programs string
	user     syscall.Credential
	// server is nil while it is stopped.
	server *process
}

func (c *Cluster) newPostgres() *Postgres {
	c.t.Helper()
	binaries, err := postgres.FindBinaries()
	c.must(err)
	account, err := user.Lookup("postgres")
	c.must(err)
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	password := rand.Text()
	p := &Postgres{
		URL: "postgres://bulkhead:" + password + "@" + hubIP + ":5432/postgres?sslmode=disable",
		c:   c, programs: binaries.Dir, user: syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)},
	}
	for _, path := range []string{c.write("postgres/password", password), c.write("postgres/hba.conf", "host all all all scram-sha-256\n"), c.path("postgres")} {
		c.must(os.Chown(path, uid, gid))
	}
	initdb := p.launch("initdb", "--username=bulkhead", "--pwfile="+c.path("postgres/password"), "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync")
	if <-initdb.exited; !initdb.cmd.ProcessState.Success() {
		c.t.Fatalf("initdb: %v", initdb.cmd.ProcessState)
	}
	c.t.Cleanup(p.Stop)
	p.Start()
	return p
}

// launch uses namespaces, so that one kill ends all of PostgreSQL's processes and frees their shared memory.
func (p *Postgres) launch(program string, args ...string) *process {
	p.c.t.Helper()
	attr := syscall.SysProcAttr{Credential: &p.user, Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC}
	return p.c.launch(p.c.hub, program, attr, append([]string{filepath.Join(p.programs, program), "-D", p.c.path("postgres/data")}, args...)...)
}

// Start starts a stopped server, and returns when it takes connections.
func (p *Postgres) Start() {
	p.c.t.Helper()
	if p.server != nil {
		return
	}
	p.server = p.launch("postgres", "--listen_addresses="+hubIP, "--port=5432", "--unix_socket_directories=", "--hba_file="+p.c.path("postgres/hba.conf"),
		"--dynamic_shared_memory_type=sysv", "--max_connections=200", "--fsync=off")
	p.c.awaitProcess(p.server, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		conn, err := p.Connect(ctx)
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	})
}

// Stop kills the server. What was committed is kept.
func (p *Postgres) Stop() {
	if p.server != nil {
		p.server.kill()
		p.server = nil
	}
}

// Connect opens a connection from the test, which the caller closes.
func (p *Postgres) Connect(ctx context.Context) (*pgx.Conn, error) {
	config, err := pgx.ParseConfig(p.URL)
	if err != nil {
		return nil, err
	}
	config.DialFunc = p.c.Dial
	return pgx.ConnectConfig(ctx, config)
}
