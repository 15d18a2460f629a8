package main

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"bulkhead/servers/spec"
)

func (b *bench) secondNode(ctx context.Context) error   { return b.second(ctx, b.everything) }
func (b *bench) secondPython(ctx context.Context) error { return b.second(ctx, b.python) }

// second times a server whose package the tenant has installed before, from the request to ready.
func (b *bench) second(ctx context.Context, load func() (subject, error)) error {
	s, err := load()
	if err != nil {
		return err
	}
	both, err := b.startBoth(ctx)
	if err != nil {
		return err
	}
	var took [2]times
	for round := range 1 + min(b.rounds, 3) {
		for turn := range both {
			j, name := (round+turn)%len(both), fmt.Sprint("server-", round)
			time.Sleep(b.pause)
			// Each has a setting of its own, as a second server would.
			ready, err := both[j].add(ctx, name, object{"name": name, "source": packageOf(s), "pool": object{"warm": 0}, "env": object{"ROUND": name}})
			if err == nil {
				err = both[j].tryOnce(ctx, name, s)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", bothNames[j], err)
			}
			took[j] = append(took[j], ready)
		}
	}
	rows := []string{"\tthe first\ta later one, p50\tsamples"}
	for j, name := range bothNames {
		rows = append(rows, fmt.Sprintf("%s\t%d ms\t%.0f ms\t%d", name, took[j][0].Milliseconds(), took[j][1:].ms(50), len(took[j])-1))
	}
	b.report.table("A new server to ready, with its exact version named: "+s.name, rows...)
	b.report.atMost("A second server to ready against "+baseline+", "+s.name, took[0][1:].ms(50)/took[1][1:].ms(50), 0.5)
	return nil
}

// add creates a server, and returns how long it took to be ready.
func (o *ours) add(ctx context.Context, name string, def any) (time.Duration, error) {
	began := time.Now()
	if err := o.Do(ctx, http.MethodPost, "/servers", def, nil); err != nil {
		return 0, err
	}
	err := o.awaitReady(ctx, name)
	return time.Since(began), err
}

// awaitReady asks the list of servers, which has no files, and asks at even times, which favours nobody.
func (o *ours) awaitReady(ctx context.Context, name string) error {
	for ; ; time.Sleep(50 * time.Millisecond) {
		var list struct {
			Items []struct {
				Name, Error string
				Status      spec.Status
			}
		}
		if err := o.Do(ctx, http.MethodGet, "/servers", nil, &list); err != nil {
			return err
		}
		for _, server := range list.Items {
			if server.Name == name && server.Status == spec.Ready {
				return nil
			} else if server.Name == name && server.Status != spec.Building {
				return fmt.Errorf("%s was not built: %s", name, server.Error)
			}
		}
	}
}

// tryOnce checks one call in a session of its own.
func (o *ours) tryOnce(ctx context.Context, name string, s subject) error {
	in, _, err := firstResult(ctx, overHTTP(name, o.MCPURL(name), o.agentKey), s)
	if err != nil {
		return err
	}
	return in.Close(ctx)
}
