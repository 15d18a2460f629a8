package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"bulkhead/cluster"
	"bulkhead/internal/certs"
	"bulkhead/internal/postgres"
	"bulkhead/internal/shard"
)

const checkPatience = 20 * time.Second

// checkShared checks what both roles of a cluster need.
func (all *results) checkShared(ctx context.Context, store storeFlags, own nodeFlags, role string) (mutual certs.Mutual) {
	all.check("certificate", "give --cluster-cert a folder with a certificate for "+role, func() (_ string, err error) {
		mutual, err = own.load(role, slog.Default())
		return "for " + role, err
	})
	all.check("bucket", "check --store, --store-key and the AWS variables, and that the credentials may list, read, write and delete", func() (string, error) {
		ctx, cancel := context.WithTimeout(ctx, checkPatience)
		defer cancel()
		opened, err := store.openBucket(ctx)
		if err == nil {
			err = opened.Check(ctx)
		}
		return store.store + " takes and gives objects", err
	})
	return mutual
}

// frontChecks changes nothing in the database.
func frontChecks(ctx context.Context, where storage, peering peerFlags) (all results) {
	mutual := all.checkShared(ctx, where.storeFlags, peering.nodeFlags, certs.FrontName)
	ctx, cancel := context.WithTimeout(ctx, checkPatience)
	defer cancel()
	if all[0].err == nil {
		all.check("workers", "see the workers' logs, and that --workers names them and nothing blocks that port", func() (string, error) {
			return checkWorkers(ctx, peering.workers, mutual)
		})
	}
	var db *postgres.DB
	key, err := where.key()
	all.check("database", "check --database-url and --cluster-key", func() (string, error) {
		if err == nil {
			db, err = postgres.Open(ctx, postgres.Config{URL: where.databaseURL})
		}
		return "it answers, with a session for each connection", err
	})
	if err != nil {
		return all
	}
	defer func() { _ = db.Close() }() // It is only read.
	all.check("keys", "run bulkhead admin migrate, with the --cluster-key that the cluster was set up with", func() (string, error) {
		return "the cluster key opens them", cluster.Files{DB: db.Pool, Key: key}.Check(ctx)
	})
	all.check("fronts", "see the fronts' logs", func() (string, error) {
		fronts, err := cluster.Members(ctx, db.Pool)
		served := 0
		for _, front := range fronts {
			served += len(front.Shards)
		}
		if err == nil && served < len(shard.All) {
			err = fmt.Errorf("%d of %d shards have no front", len(shard.All)-served, len(shard.All))
		}
		return fmt.Sprintf("%d alive, with all %d shards", len(fronts), served), err
	})
	return all
}

func checkWorkers(ctx context.Context, names []string, mutual certs.Mutual) (string, error) {
	finder, err := cluster.Find(ctx, names, slog.Default())
	if err != nil {
		return "", err
	}
	defer finder.Close()
	addresses := finder.Addresses()
	if len(addresses) == 0 {
		return "", fmt.Errorf("%q has no address", names)
	}
	errs := make([]error, len(addresses))
	var dialing sync.WaitGroup
	for i, address := range addresses {
		dialing.Go(func() {
			conn, err := (&tls.Dialer{NetDialer: &net.Dialer{Timeout: checkPatience / 4}, Config: mutual.Client(certs.WorkerName)}).DialContext(ctx, "tcp", address)
			if errs[i] = err; err == nil {
				_ = conn.Close()
			}
		})
	}
	dialing.Wait()
	return fmt.Sprintf("all %d answer", len(addresses)), errors.Join(errs...)
}
