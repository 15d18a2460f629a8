package visit

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"net/url"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/internal/rows"
	"bulkhead/servers/spec"
)

// The limits of a body.
const (
	// MaxBodyBytes bounds every body but a server's definition, its rules and a secret.
	MaxBodyBytes = 64 << 10
	// MediumBodyBytes holds the largest secret or list of rules, however it is escaped.
	MediumBodyBytes = 1 << 20
	bodyTimeout     = 30 * time.Second

	// A definition over largeBodyBytes needs one of MaxTransfers slots, because
	// reading and storing it takes several times its size in memory.
	largeBodyBytes  = 1 << 20
	MaxTransfers    = 2
	transferTimeout = 15 * time.Minute
)

// read returns up to limit+1 bytes of the body, of which start has been read.
func (v *Visit) read(start []byte, limit int64, timeout time.Duration) ([]byte, error) {
	// A writer without deadlines is a test's, and has no slow client.
	control := http.NewResponseController(v.Writer)
	_ = control.SetReadDeadline(time.Now().Add(timeout))
	body := bytes.NewBuffer(start)
	// One buffer of the right size, where a growing one would take three times that.
	if size := min(v.ContentLength, limit); size > MaxBodyBytes || start != nil {
		body.Grow(int(cmp.Or(max(size, 0), limit)) - len(start) + 1 + bytes.MinRead)
	}
	if _, err := body.ReadFrom(io.LimitReader(v.Body, limit+1-int64(len(start)))); err != nil {
		return nil, fault.New(fault.Malformed, "incomplete_body", "The request's body was cut short, or took over %s to arrive.", timeout).Because(err)
	}
	_ = control.SetReadDeadline(time.Time{})
	if v.Received = nil; body.Len() <= largeBodyBytes {
		v.Received = body.Bytes()
	}
	return body.Bytes(), nil
}

// SmallBody is BodyUpTo for the usual limit.
func (v *Visit) SmallBody() ([]byte, error) { return v.BodyUpTo(MaxBodyBytes) }

// Receive returns a body that nothing has looked at yet.
func (v *Visit) Receive(limit int) ([]byte, error) {
	tooLarge := fault.New(fault.TooLarge, "too_large", "This request's body may be at most %d KiB.", limit>>10)
	if v.ContentLength > int64(limit) {
		return nil, tooLarge
	}
	if size := cmp.Or(max(v.ContentLength, 0), int64(limit)); v.ContentLength != 0 && size > MaxBodyBytes {
		release, err := v.bridge.memory.arriving.take(v.Context(), v.payer(), size)
		if err != nil {
			return nil, err
		}
		v.afterHandler = append(v.afterHandler, release)
	}
	body, err := v.read(nil, int64(limit), bodyTimeout)
	if len(body) > limit {
		return nil, tooLarge
	}
	return body, err
}

// BodyUpTo returns a body of JSON that there is now memory to parse.
func (v *Visit) BodyUpTo(limit int) ([]byte, error) {
	body, err := v.Receive(limit)
	if err == nil {
		err = checkShape(body)
	}
	if err == nil {
		err = v.Reserve(ParsingCost(len(body)))
	}
	return body, err
}

// Form returns a handler that reads a form of the usual size, and gives handle its values.
func Form(handle func(*Visit, url.Values) error) Handler {
	return func(v *Visit) error {
		values, err := v.ReadForm()
		if err != nil {
			return err
		}
		return handle(v, values)
	}
}

// ReadForm is ReadFormUpTo for the usual limit.
func (v *Visit) ReadForm() (url.Values, error) { return v.ReadFormUpTo(MaxBodyBytes) }

// ReadFormUpTo returns the values of a URL-encoded body.
func (v *Visit) ReadFormUpTo(limit int) (url.Values, error) {
	body, err := v.Receive(limit)
	if err == nil {
		err = checkFields(body, limit)
	}
	if err == nil {
		err = v.Reserve(ParsingCost(len(body)))
	}
	if err != nil {
		return nil, err
	}
	values, err := url.ParseQuery(string(body))
	if err != nil {
		return nil, ErrBadForm(err)
	}
	rows.Gather(values)
	v.Received = values
	return values, nil
}

// ErrBadForm is the refusal of a form that can't be read.
func ErrBadForm(cause error) error {
	return fault.New(fault.Malformed, "malformed_form", "The form could not be read. Reload the page and send it again.").Because(cause)
}

// LargeBody returns a body that may hold a server's files, and that nothing has looked at yet.
func (v *Visit) LargeBody() (body []byte, err error) {
	tooLarge := fault.New(fault.TooLarge, "too_large", "A server's definition may be at most %d MiB, and its files 64 MiB.", spec.MaxDefinitionBytes>>20)
	switch {
	case v.ContentLength > spec.MaxDefinitionBytes:
		return nil, tooLarge
	case v.ContentLength >= 0 && v.ContentLength <= largeBodyBytes:
		return v.Receive(largeBodyBytes)
	case v.ContentLength < 0: // It may yet be a small one.
		if body, err = v.read(nil, MaxBodyBytes, bodyTimeout); err != nil || len(body) <= MaxBodyBytes {
			return body, err
		}
	}
	release, err := v.QueueUpload()
	if err != nil {
		return nil, err
	}
	v.afterHandler = append(v.afterHandler, release)
	if body, err = v.read(body, spec.MaxDefinitionBytes, transferTimeout); len(body) > spec.MaxDefinitionBytes {
		return nil, tooLarge
	}
	return body, err
}

// WithDefinitionBody calls use with such a body of JSON, once there is memory to parse it.
func (v *Visit) WithDefinitionBody(use func(body []byte) error) error {
	body, err := v.LargeBody()
	if err == nil {
		err = checkShape(body)
	}
	if err == nil {
		err = v.Reserve(ParsingCost(len(body)))
	}
	if err != nil {
		return err
	}
	return use(body)
}

// BeginLargeReply takes a download's slot until the reply has been sent, and memory for the route's stored files.
func (v *Visit) BeginLargeReply() error {
	release, err := v.QueueDownload()
	if err != nil {
		return err
	}
	v.afterReply = append(v.afterReply, release)
	if err := v.Reserve(0); err != nil {
		return err
	}
	_ = http.NewResponseController(v.Writer).SetWriteDeadline(time.Now().Add(transferTimeout))
	return nil
}

// steadyBody reads a body whose reader sets its limit, from a caller that keeps sending.
type steadyBody struct {
	v *Visit
	// what names the body, and outcome says what follows if it stalls.
	what, outcome string
}

// Steady returns the body, for a reader that sets its own limit.
func (v *Visit) Steady(what, outcome string) io.Reader { return steadyBody{v, what, outcome} }

func (b steadyBody) Read(p []byte) (int, error) {
	control := http.NewResponseController(b.v.Writer)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout))
	n, err := b.v.Body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, fault.New(fault.Malformed, "incomplete_body", "The %s was cut short, or stalled for %s, so %s.", b.what, bodyTimeout, b.outcome)
	}
	_ = control.SetReadDeadline(time.Time{})
	return n, err
}
