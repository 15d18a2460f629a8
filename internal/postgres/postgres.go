// Package postgres opens Bulkhead's database: an outside server, or a cluster
// of its own in the data folder.
//
// Its own cluster runs while any process has it open. The first to open it
// starts it and the last to close it stops it, so an admin command and `serve`
// may overlap in any order. A cluster that outlived a killed process is
// adopted, and one that died is started again by the next connection.
package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	gormpostgres "gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
)

const (
	maxConns       = 20
	connectTimeout = 15 * time.Second
)

// Config says which database to open.
type Config struct {
	// DataDir holds Bulkhead's own cluster. It is unused when URL is set.
	DataDir string
	// URL is the connection string of an outside server.
	URL string
	Log *slog.Logger
	// Disposable trades durability for speed and ties the cluster's life to
	// this process. It is for tests.
	Disposable bool
}

// DB is three views of one connection pool.
type DB struct {
	Gorm *gorm.DB
	SQL  *sql.DB
	Pool *pgxpool.Pool

	cluster *cluster // nil unless this DB keeps a cluster running
	closing sync.Once
}

// Open connects to the database, creating and starting the cluster if needed.
// It applies no migrations. No error contains the URL's password.
func Open(ctx context.Context, cfg Config) (*DB, error) {
	if cfg.Log == nil {
		cfg.Log = slog.Default()
	}
	if cfg.URL != "" {
		open, err := Prepare(cfg.URL, nil)
		if err != nil {
			return nil, err
		}
		return open(ctx)
	}
	own, err := joinCluster(ctx, cfg)
	if err != nil {
		return nil, err
	}
	pool, err := own.poolConfig()
	if err != nil {
		return nil, errors.Join(err, own.leave())
	}
	db, err := connect(ctx, pool)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("connect to PostgreSQL in %s: %w", own.dir, err), own.leave())
	}
	db.cluster = own
	return db, nil
}

// Prepare reads a URL and the files that it names, and returns what connects later, perhaps with fewer
// rights. With no URL, that is to the cluster of another process's Server, which dial reaches.
func Prepare(url string, dial func(context.Context) (net.Conn, error)) (open func(context.Context) (*DB, error), err error) {
	var pool *pgxpool.Config
	where := "the PostgreSQL server in the database URL"
	if url != "" {
		pool, err = outsideConfig(url)
	} else {
		where = "PostgreSQL in the data folder"
		pool, err = ownConfig(dial)
	}
	return func(ctx context.Context) (*DB, error) {
		if url != "" {
			if err := checkSessions(ctx, &pool.ConnConfig.Config); err != nil {
				return nil, fmt.Errorf("connect to %s: %w", where, err)
			}
		}
		db, err := connect(ctx, pool)
		if err != nil {
			return nil, fmt.Errorf("connect to %s: %w", where, err)
		}
		return db, nil
	}, err
}

// Server keeps the cluster of a data folder running for another process, and has no connection to it.
type Server struct{ cluster *cluster }

// Keep creates and starts the cluster if needed.
func Keep(ctx context.Context, dataDir string, log *slog.Logger) (Server, error) {
	own, err := joinCluster(ctx, Config{DataDir: dataDir, Log: log})
	return Server{own}, err
}

// Dial opens a socket to the server, which it starts again if that has died.
func (s Server) Dial(ctx context.Context) (net.Conn, error) { return s.cluster.dialOrRestart(ctx) }

// Close stops the cluster unless another process has it open.
func (s Server) Close() error { return s.cluster.leave() }

func outsideConfig(url string) (*pgxpool.Config, error) {
	pool, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The parser quotes its input, and can't find the password in text that it can't parse.
		return nil, errors.New("the database URL can't be used: write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE, " +
			"percent-encode special characters in the password, and check its options and the files that they name")
	}
	if !strings.Contains(url, "pool_max_conns") {
		pool.MaxConns = maxConns
	}
	if pool.MaxConns < 4 {
		return nil, errors.New("pool_max_conns in the database URL must be at least 4: the job queue and migrations each hold a connection")
	}
	if pool.ConnConfig.ConnectTimeout == 0 {
		pool.ConnConfig.ConnectTimeout = connectTimeout
	}
	return pool, nil
}

func connect(ctx context.Context, cfg *pgxpool.Config) (*DB, error) {
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), cfg)
	if err != nil {
		return nil, err
	}
	if err := pool.Ping(ctx); err != nil {
		pool.Close()
		return nil, err
	}
	db := &DB{Pool: pool, SQL: stdlib.OpenDBFromPool(pool)}
	db.Gorm, err = gorm.Open(gormpostgres.New(gormpostgres.Config{Conn: db.SQL}), &gorm.Config{
		// Gorm's log prints statements with their values, which may be secret.
		Logger:                 logger.Discard,
		TranslateError:         true,
		SkipDefaultTransaction: true,
		DisableAutomaticPing:   true,
		NowFunc:                func() time.Time { return time.Now().UTC().Truncate(time.Microsecond) },
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// Another opens a further pool to the same database, whose settings adjust may change. Close it before db.
func (db *DB) Another(ctx context.Context, adjust func(*pgxpool.Config)) (*DB, error) {
	cfg := db.Pool.Config()
	adjust(cfg)
	return connect(ctx, cfg)
}

// Sibling connects to another database of the same server. Close it before db.
func (db *DB) Sibling(ctx context.Context, name string) (*DB, error) {
	return db.Another(ctx, func(cfg *pgxpool.Config) { cfg.ConnConfig.Database = name })
}

// Close waits for connections in use, then stops the cluster unless another
// process has it open. Later calls do nothing.
func (db *DB) Close() error {
	var err error
	db.closing.Do(func() {
		err = db.SQL.Close()
		db.Pool.Close()
		if db.cluster != nil {
			err = errors.Join(err, db.cluster.leave())
		}
	})
	return err
}
