// Package billing meters usage, holds tenants to their plans and budgets, and issues invoices.
//
// It promises that usage is in the ledger once, in integers, on the day that it happened
// and under the prices of that moment, which no later change alters; that a crash loses at
// most the last second of what was running; that a limit holds however many ask at once; and
// that an invoice is what Usage last showed, can be checked by hand, and never changes.
// What a call or a sandbox asks of it needs no query.
//
// The ledger is the table of what each tenant used, and is only ever added to.
// Tool calls reach the ledger through Append, in the transaction that stores their audit
// records. All else goes through a local journal of its own.
package billing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/time/rate"

	"bulkhead/internal/journal"
	"bulkhead/internal/periodic"
	"bulkhead/internal/shard"
)

const (
	tickEvery = time.Second
	// refreshEvery is how far a hard stop, and a change from the command line, may lag.
	refreshEvery = 2 * time.Second
	storeEvery   = time.Minute
	patience     = 5 * time.Second
)

// Config is what a Service needs. Only DB and DataDir are required.
type Config struct {
	DB      *pgxpool.Pool
	DataDir string
	Disk    journal.Disk
	// Shard has the tenants whose budgets and invoices it sees to. Changed, if set, has the others' Services Refresh.
	Shard   shard.Shard
	Changed func(context.Context)
	// Issuer is who the invoices are from.
	Issuer string
	// FlushCalls returns once the ledger has every call that was answered.
	FlushCalls func(context.Context) error
	// Warn hears of a budget's marks. It must not block.
	Warn func(tenantID string, w Warning)
	Log  *slog.Logger
	Now  func() time.Time
}

// Service is safe for concurrent use. One process at a time may have it open.
type Service struct {
	*Plans
	config   Config
	recorder *recorder
	tasks    periodic.Tasks
	// refreshing keeps an older reading of the accounts from replacing a newer one.
	refreshing sync.Mutex

	mu       sync.Mutex
	accounts map[string]*account
	currency Currency
}

// Account is a tenant's standing.
type Account struct {
	// Plan is the one that applies, and Assigned the operator's choice.
	Plan     Plan
	Assigned string
	Budget   Budget
	// Customer says that Stripe knows the tenant, and Subscription is the status there, if any.
	Customer, Subscribed bool
	Subscription         string
	InUse                InUse
	Stopped              bool
}

type account struct {
	Account
	weighedAt, stoppedUntil time.Time
	warned                  string
	// callers is nil for a tenant that has no budget for any.
	callers *standing
	// calls is nil until a call has met a limit on their rate.
	calls    *rate.Limiter
	calledAt time.Time
}

var unbilled = Account{Plan: Plan{Name: Unlimited}, Assigned: Unlimited}

// Open stores what earlier runs left in the journal. Close it after all that holds a Reservation.
func Open(ctx context.Context, config Config) (*Service, error) {
	s, err := load(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("start billing: %w", err)
	}
	s.tasks.Every(tickEvery, func(context.Context) error { s.recorder.tick(); return nil }, nil)
	s.tasks.Every(refreshEvery, s.Refresh, periodic.Log(s.config.Log, "Plans and budgets can't be read"))
	s.tasks.Every(storeEvery, func(ctx context.Context) error { return s.recorder.store(ctx, s.db) }, periodic.Log(s.config.Log, "Usage waits in its journal"))
	return s, nil
}

// load is Open with nothing in the background.
func load(ctx context.Context, config Config) (*Service, error) {
	config.Log = cmp.Or(config.Log, slog.Default())
	if config.Now == nil {
		config.Now = time.Now
	}
	dir := filepath.Join(config.DataDir, Folder)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	s := &Service{config: config, recorder: newRecorder(dir, config.Now, config.Log), accounts: map[string]*account{}}
	s.recorder.journal.disk = config.Disk
	s.Plans = &Plans{config.DB, config.Now, func(ctx context.Context) {
		if config.Changed != nil {
			defer config.Changed(ctx)
		}
		if err := s.Refresh(ctx); err != nil {
			config.Log.Warn("A change to billing applies once the database answers", "error", err)
		}
	}}
	return s, errors.Join(s.Settle(ctx), s.Refresh(ctx))
}

// Close stores what it can. The next start does the rest.
func (s *Service) Close() {
	s.tasks.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := s.recorder.store(ctx, s.db); err != nil {
		s.config.Log.Warn("Some usage stays in its journal until the next start", "error", err)
	}
}

// Settle returns once the ledger has all that was used before the call.
func (s *Service) Settle(ctx context.Context) error {
	if s.config.FlushCalls != nil {
		if err := s.config.FlushCalls(ctx); err != nil {
			return err
		}
	}
	return s.recorder.store(ctx, s.db)
}

// Now is the service's clock.
func (s *Service) Now() time.Time { return s.now() }

// account needs s.mu held.
func (s *Service) account(tenantID string) *account {
	if s.accounts[tenantID] == nil {
		s.accounts[tenantID] = &account{Account: unbilled}
	}
	return s.accounts[tenantID]
}

// Account answers from memory.
func (s *Service) Account(tenantID string) Account {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.account(tenantID)
	a.Budget.Currency = s.currency
	a.Stopped = a.stop("", s.now()) != nil
	return a.Account
}

// Refresh reads the accounts, and weighs their budgets.
func (s *Service) Refresh(ctx context.Context) error {
	s.refreshing.Lock()
	defer s.refreshing.Unlock()
	var currency Currency
	err := s.db.QueryRow(ctx, `SELECT coalesce((SELECT min(pricing->>'currency') FROM plans), (SELECT min(pricing->>'currency') FROM billing_terms), $1)`, defaultCurrency).Scan(&currency)
	if err != nil {
		return err
	}
	rows, _ := s.db.Query(ctx, `SELECT tenant_id::text, definition, plan, budget, hard_stop, stripe_customer IS NOT NULL, subscribed IS NOT NULL, stripe_status
		FROM billing_accounts JOIN plans ON name = coalesce(subscribed, plan)`)
	stored := map[string]Account{}
	_, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (tenantID string, err error) {
		a := Account{Budget: Budget{Currency: currency}}
		err = row.Scan(&tenantID, &a.Plan, &a.Assigned, &a.Budget.Amount, &a.Budget.HardStop, &a.Customer, &a.Subscribed, &a.Subscription)
		stored[tenantID] = a
		return tenantID, err
	})
	if err != nil {
		return err
	}
	due, now := map[string]Budget{}, s.now()
	s.mu.Lock()
	s.currency = currency
	for tenantID, latest := range stored {
		a := s.account(tenantID)
		if latest.InUse = a.InUse; !latest.Budget.HardStop {
			a.stoppedUntil = time.Time{}
		}
		if latest.Budget.Amount > 0 && s.config.Shard.Has(tenantID) && (a.dueForWeighing(a.weighedAt, now) || latest.Budget != a.Budget || !reflect.DeepEqual(latest.Plan, a.Plan)) {
			due[tenantID] = latest.Budget
		}
		a.Account = latest
	}
	s.mu.Unlock()
	return errors.Join(s.checkBudgets(ctx, due), s.refreshCallers(ctx))
}
