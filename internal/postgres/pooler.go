package postgres

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
)

// ErrPooled refuses a URL whose connections don't each keep one session.
var ErrPooled = errors.New("it shares sessions between connections, as PgBouncer does in transaction mode. Bulkhead needs a session for each, " +
	"to hold locks and to shut out a front that was replaced. Connect to PostgreSQL itself, or set pool_mode = session for this database")

// checkSessions has two connections ask in turn which server process they have. A pooler either gives
// the second the one that the first has just let go of, or gives the first another.
func checkSessions(ctx context.Context, config *pgconn.Config) error {
	const rounds = 4
	ctx, cancel := context.WithTimeout(ctx, 2*config.ConnectTimeout)
	defer cancel()
	var conns [2]*pgconn.PgConn
	for i := range conns {
		conn, err := pgconn.ConnectConfig(ctx, config)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close(ctx) }()
		conns[i] = conn
	}
	var processes [2]string
	for turn := range 2 * rounds {
		i := turn % 2
		results, err := conns[i].Exec(ctx, "SELECT pg_backend_pid()").ReadAll()
		if err != nil {
			return err
		}
		process := string(results[0].Rows[0][0])
		if process == processes[1-i] || process != cmp.Or(processes[i], process) {
			return ErrPooled
		}
		processes[i] = process
	}
	return nil
}
