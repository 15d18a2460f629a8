//go:build !linux

package postgres

import (
	"context"
	"errors"
	"net"

	"github.com/jackc/pgx/v5/pgxpool"
)

// The client commands link this package in, and open no database.

type cluster struct{ dir string }

func joinCluster(context.Context, Config) (*cluster, error) { return nil, errors.ErrUnsupported }

func ownConfig(func(context.Context) (net.Conn, error)) (*pgxpool.Config, error) {
	return nil, errors.ErrUnsupported
}

func (*cluster) poolConfig() (*pgxpool.Config, error)            { return nil, errors.ErrUnsupported }
func (*cluster) dialOrRestart(context.Context) (net.Conn, error) { return nil, errors.ErrUnsupported }
func (*cluster) leave() error                                    { return errors.ErrUnsupported }
