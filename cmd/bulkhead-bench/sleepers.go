package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"bulkhead/e2e/instance"
	"bulkhead/internal/postgres"
)

const (
	// A tenant may have sleepersInAll sessions, and needs sleepersKeys keys for that.
	sleepersInAll, sleepersKeys = 10_000, 10
	sleepersOpened              = 200
)

// copySessions gives each session and its sandbox COPIES more rows. A copy's id is its model's name, a dash and its number.
const copySessions = `
CREATE TEMPORARY TABLE copies AS SELECT m AS session, b AS record, convert_from(b.resume, 'UTF8')::jsonb AS resume, b.id || '-' || n AS sandbox,
		encode(sha256(convert_to(m.name || '-' || n, 'UTF8')), 'hex') AS copy
	FROM mcp_sessions m JOIN sandboxes b ON b.session_hash = convert_to(m.name, 'UTF8'), generate_series(1, COPIES) n;
INSERT INTO mcp_sessions SELECT changed.* FROM copies, jsonb_populate_record(session, jsonb_build_object('name', copy)) changed;
INSERT INTO sandboxes SELECT changed.* FROM copies, jsonb_populate_record(record, jsonb_build_object('id', sandbox, 'session_hash', convert_to(copy, 'UTF8'), 'resume',
	convert_to(jsonb_set(jsonb_set(resume, '{scope,session}', to_jsonb(copy)), '{upstream,state_id}', to_jsonb(sandbox))::text, 'UTF8'))) changed;
ANALYZE`

// manySleepers measures all of Bulkhead's memory on one host with 10,000 sleeping sessions that have no stream open.
// Opening that many takes a quarter of an hour, so most are copies of the others' rows, with no state on disk.
func (b *bench) manySleepers(ctx context.Context) error {
	o, s, _, err := b.hostTrivial(ctx, variant{name: "sleepers", shape: drowsy})
	if err != nil {
		return err
	}
	opened, err := o.openSleepers(ctx, s)
	if err != nil {
		return err
	}
	db, err := postgres.Open(ctx, postgres.Config{DataDir: o.running.DataDir})
	if err != nil {
		return err
	}
	b.cleanup.Push(db.Close)
	err = instance.Until(ctx, func() (shelved bool, _ error) {
		err := db.Pool.QueryRow(ctx, `SELECT count(*) = $1 FROM mcp_sessions WHERE shelved`, sleepersOpened).Scan(&shelved)
		return shelved, err
	})
	if err != nil {
		return err
	}
	table := &sideBySide{}
	var resident float64
	for _, n := range []int{sleepersOpened, sleepersInAll} {
		err := b.restart(ctx, o, func() (err error) {
			if n > sleepersOpened {
				_, err = db.Pool.Exec(ctx, strings.Replace(copySessions, "COPIES", fmt.Sprint(n/sleepersOpened-1), 1))
			}
			return err
		})
		if err != nil {
			return err
		}
		time.Sleep(idleFor)
		metrics, err := o.running.Metrics(ctx)
		if sessions, asleep := instance.Sum(metrics["bulkhead_sessions"]), instance.Sum(metrics["bulkhead_server_sandboxes"], "asleep"); err != nil || sessions != n || asleep != n {
			return errors.Join(err, fmt.Errorf("of %d sleepers, Bulkhead counts %d sessions and %d sandboxes", n, sessions, asleep))
		}
		table.add("sleeping sessions", "%d", n)
		for _, role := range []string{instance.Front, instance.Worker} {
			own, err := statusOf("VmRSS", o.running.Role(role))
			if table.add("the "+role, "%.0f MB", own); err != nil {
				return err
			}
		}
		own, errOwn := o.status("RssAnon")
		if resident, err = o.status("VmRSS"); err != nil || errOwn != nil {
			return errors.Join(err, errOwn)
		}
		table.add("all four processes", "%.0f MB", resident)
		table.add("without the program's file, which each of them counts", "%.0f MB", own)
	}
	b.report.table(fmt.Sprintf("Memory after a start. %d sessions were opened, and the rest are SEEDED rows", sleepersOpened), table.rows...)
	b.report.verdicts = append(b.report.verdicts, verdict{measure: "Bulkhead's memory for each of 10,000 sleeping sessions", got: resident / sleepersInAll, target: 0.03, unit: " MB"})
	return b.wakeSleepers(ctx, o, s, opened)
}

func (o *ours) openSleepers(ctx context.Context, s subject) ([]*instance.Light, error) {
	keys := make([]struct{ Key string }, sleepersKeys)
	for i := range keys {
		if err := o.Do(ctx, http.MethodPost, "/keys", `{"name":"sleepers"}`, &keys[i]); err != nil {
			return nil, err
		}
	}
	opened := make([]*instance.Light, sleepersOpened)
	var opening errgroup.Group
	opening.SetLimit(2)
	for i := range opened {
		opening.Go(func() (err error) {
			if opened[i], err = instance.Open(ctx, o.MCPURL("sleepers"), keys[i%sleepersKeys].Key); err != nil {
				return err
			}
			return s.call(ctx, opened[i])
		})
	}
	return opened, opening.Wait()
}

// wakeSleepers times the wakes of some that were opened, and checks that a seeded one is a session too.
func (b *bench) wakeSleepers(ctx context.Context, o *ours, s subject, opened []*instance.Light) error {
	woken := &contender{name: "a wake and a call"}
	for i := 0; i < len(opened); i += sleepersKeys + 1 {
		opened[i].URL = o.MCPURL("sleepers")
		start, err := time.Now(), s.call(ctx, opened[i])
		if woken.times = append(woken.times, time.Since(start)); err != nil {
			return err
		}
	}
	b.report.percentiles("Sessions that were only in the database", 90, []*contender{woken})
	_, err := instance.Rejoin(o.MCPURL("sleepers"), opened[0].Key, fmt.Sprintf("%x-1", sha256.Sum256([]byte(opened[0].ID())))).Ask(ctx, "ping", "{}")
	return err
}
