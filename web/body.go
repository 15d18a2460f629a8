package web

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"bulkhead/catalog"
	"bulkhead/internal/fault"
)

const (
	// maxBodyBytes bounds every body but a server's definition, its rules and a secret.
	maxBodyBytes = 64 << 10
	// mediumBodyBytes holds the largest secret or list of rules, however it is escaped.
	mediumBodyBytes = 1 << 20
	bodyTimeout     = 30 * time.Second

	// A definition over largeBodyBytes needs one of maxTransfers slots, because
	// reading and storing it takes several times its size in memory.
	largeBodyBytes  = 1 << 20
	maxTransfers    = 2
	transferTimeout = 15 * time.Minute
)

// read returns up to limit+1 bytes of the body.
func (v *visit) read(start []byte, limit int64, timeout time.Duration) ([]byte, error) {
	// A writer without deadlines is a test's, and has no slow client.
	control := http.NewResponseController(v.writer)
	_ = control.SetReadDeadline(time.Now().Add(timeout))
	body := bytes.NewBuffer(start)
	if _, err := body.ReadFrom(io.LimitReader(v.Body, limit+1-int64(len(start)))); err != nil {
		return nil, fault.New(fault.Malformed, "incomplete_body", "The request's body was cut short, or took over %s to arrive.", timeout).Because(err)
	}
	_ = control.SetReadDeadline(time.Time{})
	if start == nil {
		v.received = body.Bytes()
	}
	return body.Bytes(), nil
}

func (v *visit) smallBody() ([]byte, error) { return v.bodyUpTo(maxBodyBytes) }

func (v *visit) bodyUpTo(limit int) ([]byte, error) {
	body, err := v.read(nil, int64(limit), bodyTimeout)
	if len(body) > limit {
		return nil, fault.New(fault.TooLarge, "too_large", "This request's body may be at most %d KiB.", limit>>10)
	}
	return body, err
}

func (v *visit) form() (url.Values, error) { return v.formUpTo(maxBodyBytes) }

func (v *visit) formUpTo(limit int) (url.Values, error) {
	body, err := v.bodyUpTo(limit)
	if err != nil {
		return nil, err
	}
	values, err := url.ParseQuery(string(body))
	if err != nil {
		return nil, errBadForm(err)
	}
	v.received = values
	return values, nil
}

func errBadForm(cause error) error {
	return fault.New(fault.Malformed, "malformed_form", "The form could not be read. Reload the page and send it again.").Because(cause)
}

// withDefinitionBody calls use with a body that may hold a server's files.
func (s *site) withDefinitionBody(v *visit, use func(body []byte) error) error {
	tooLarge := fault.New(fault.TooLarge, "too_large", "A server's definition may be at most %d MiB, and its files 64 MiB.", catalog.MaxDefinitionBytes>>20)
	if v.ContentLength > catalog.MaxDefinitionBytes {
		return tooLarge
	}
	body, err := v.read(nil, largeBodyBytes, transferTimeout)
	if err != nil {
		return err
	}
	if len(body) > largeBodyBytes {
		release, err := s.uploads.take(v.Context(), v.tenantID())
		if err != nil {
			return err
		}
		defer release()
		body = slices.Grow(body, int(max(v.ContentLength, 0)))
		if body, err = v.read(body, catalog.MaxDefinitionBytes, transferTimeout); err != nil {
			return err
		}
		if len(body) > catalog.MaxDefinitionBytes {
			return tooLarge
		}
	}
	return use(body)
}

// withFiles returns a server with its files, which may fill as much memory as
// an upload. So it holds a slot until the reply has been sent.
func (s *site) withFiles(v *visit, summary *catalog.Server) (*catalog.Server, error) {
	if !summary.HasFiles() {
		return summary, nil
	}
	release, err := s.downloads.take(v.Context(), v.tenantID())
	if err != nil {
		return nil, err
	}
	v.afterReply = append(v.afterReply, release)
	_ = http.NewResponseController(v.writer).SetWriteDeadline(time.Now().Add(transferTimeout))
	return s.Catalog.Get(v.Context(), v.tenantID(), summary.Name)
}

// transferSlots queues large transfers. A tenant holds one slot at most, so
// its slow ones can't keep other tenants waiting.
type transferSlots struct {
	all chan struct{}
	// byTenant holds a chan struct{} of capacity 1 for each tenant.
	byTenant sync.Map
}

func newTransferSlots() *transferSlots { return &transferSlots{all: make(chan struct{}, maxTransfers)} }

func (t *transferSlots) take(ctx context.Context, tenantID string) (release func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	stored, _ := t.byTenant.LoadOrStore(tenantID, make(chan struct{}, 1))
	own := stored.(chan struct{})
	select {
	case own <- struct{}{}:
		select {
		case t.all <- struct{}{}:
			return func() { <-t.all; <-own }, nil
		case <-ctx.Done():
			<-own
		}
	case <-ctx.Done():
	}
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil, ctx.Err()
	}
	busy := fault.New(fault.Throttled, "too_many_transfers", "Other transfers of servers' files are still in progress. Try again when they are done.")
	busy.RetryAfter = 30 * time.Second
	return nil, busy
}
