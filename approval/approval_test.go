package approval

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/internal/postgres/pgtest"
	"bulkhead/tenants"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Run(m)) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestApprovals(t *testing.T) {
	db, ctx := pgtest.New(t), t.Context()
	store := tenants.NewStore(db.Gorm, nil)
	defer store.Close()
	acme, err := store.CreateTenant(ctx, "acme", "")
	must(t, err)
	other, err := store.CreateTenant(ctx, "other", "")
	must(t, err)
	var ahead, told atomic.Int64
	s := New(Config{DB: db.Gorm, Asked: func(Approval) { told.Add(1) }, Now: func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }})
	var admitted atomic.Int64
	key, admit := tenants.Key{ID: acme.ID, TenantID: acme.ID}, func() bool { return admitted.Add(1) > 0 }
	person := func(address string) Decider { return Decider{Account: tenants.Account{Email: address}} }
	request := func(digest string) Approval {
		return Approval{Digest: []byte(digest), Tool: "a\x00", Arguments: `{"exact":1}`, Masked: `{}`}
	}
	ask := func(t *testing.T, digest string) *Ticket {
		t.Helper()
		ticket, err := s.Ask(ctx, key, request(digest), time.Hour, admit)
		must(t, err)
		t.Cleanup(ticket.Release)
		return ticket
	}

	t.Run("of many who decide and many who retry, one of each counts", func(t *testing.T) {
		var group sync.WaitGroup
		var decided, used atomic.Int64
		tickets := make([]*Ticket, 8)
		for i := range tickets {
			group.Go(func() { tickets[i] = ask(t, "once") })
		}
		group.Wait()
		id := tickets[0].ID
		for i, ticket := range tickets {
			group.Go(func() {
				if err := s.Decide(ctx, acme.ID, id, true, person(fmt.Sprint("person", i)), ""); err == nil {
					decided.Add(1)
				} else if fault.From(err).Code != "already_decided" {
					t.Error(err)
				}
			})
			group.Go(func() {
				if ticket.Wait(ctx) == nil && ticket.Use(ctx) == nil {
					if used.Add(1); !errors.Is(ticket.Use(ctx), ErrSuperseded) {
						t.Error("a ticket was used twice")
					}
				}
			})
		}
		group.Wait()
		if told.Load() != 1 || decided.Load() != 1 || used.Load() != 1 {
			t.Fatalf("%d were asked for, %d decided and %d used", told.Load(), decided.Load(), used.Load())
		}
		if admitted.Load() != 1 {
			t.Errorf("the call was admitted %d times", admitted.Load())
		}
		if closed, _ := s.Get(ctx, acme.ID, tickets[0].ID); closed.Arguments != "{}" || closed.UsedAt == nil {
			t.Errorf("once used, it is %+v", closed)
		}
		if again := ask(t, "once"); again.ID == tickets[0].ID || again.Status != Pending {
			t.Errorf("the same call again got %+v", again.Approval)
		}
	})

	t.Run("one that is given back is used once more", func(t *testing.T) {
		first := ask(t, "back")
		must(t, errors.Join(s.Decide(ctx, acme.ID, first.ID, true, person("x"), ""), first.Wait(ctx), first.Use(ctx), first.GiveBack(ctx)))
		retry := ask(t, "back")
		if retry.ID != first.ID || retry.Status != Approved || retry.Arguments != `{"exact":1}` || retry.UsedAt != nil {
			t.Fatalf("the retry got %+v", retry.Approval)
		}
		must(t, retry.Use(ctx))
		next := ask(t, "back")
		if must(t, retry.GiveBack(ctx)); next.Status != Pending || ask(t, "back").ID != next.ID {
			t.Error("an approval came back beside a newer one")
		}
	})

	t.Run("it is its own tenant's", func(t *testing.T) {
		ticket := ask(t, "mine")
		if listed, _ := s.List(ctx, other.ID, Query{Limit: 9}); len(listed) > 0 || !fault.Is(s.Decide(ctx, other.ID, ticket.ID, true, person("x"), ""), fault.NotFound) {
			t.Error("another tenant reached it")
		}
	})

	t.Run("neither a question nor an answer lasts", func(t *testing.T) {
		unanswered, unused := ask(t, "unanswered"), ask(t, "unused")
		must(t, s.Decide(ctx, acme.ID, unused.ID, true, person("x"), ""))
		ahead.Store(int64(2 * time.Hour))
		if must(t, unanswered.Wait(ctx)); unanswered.Status != Expired || fault.From(s.Decide(ctx, acme.ID, unanswered.ID, true, person("x"), "")).Code != "approval_expired" {
			t.Errorf("unanswered, it is %s", unanswered.Status)
		}
		if unused.Use(ctx) == nil || ask(t, "unused").Status != Pending {
			t.Error("an old approval was still good")
		}
	})

	t.Run("limits", func(t *testing.T) {
		large := request("large")
		large.Arguments = strings.Repeat(" ", MaxArgumentsBytes+1)
		if _, err := s.Ask(ctx, key, large, time.Hour, admit); !fault.Is(err, fault.TooLarge) {
			t.Errorf("large arguments: %v", err)
		}
		have, err := s.CountPending(ctx, acme.ID)
		must(t, err)
		for i := have; i < MaxPendingPerKey; i++ {
			ask(t, fmt.Sprint(i))
		}
		oneMore := request("one more")
		if _, err := s.Ask(ctx, key, oneMore, time.Hour, admit); !fault.Is(err, fault.Throttled) {
			t.Errorf("past the limit: %v", err)
		}
		key.ID = other.ID
		_, err = s.Ask(ctx, key, oneMore, time.Hour, admit)
		must(t, err)
	})
}
