package rpc_test

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"bulkhead/internal/fault"
	"bulkhead/runtime/rpc"
	"bulkhead/runtime/sandbox"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// serve listens on a path that is too long for an address.
func serve(t *testing.T, server *rpc.Server) (_ *rpc.Client, stop func()) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 30))
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	socket := rpc.Socket(filepath.Join(dir, "test.sock"))
	listener, err := socket.Listen(os.Geteuid())
	if err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(string(socket)); err != nil || info.Mode().Perm()&0o077 != 0 {
		t.Errorf("others can connect to the socket: %v, %v", info, err)
	}
	client, stop := rpc.NewClient(socket), server.Serve(listener)
	t.Cleanup(stop)
	t.Cleanup(client.Close)
	return client, stop
}

func TestAnErrorKeepsWhatItsReaderNeeds(t *testing.T) {
	const fail rpc.Call[int, rpc.None] = "/test/Fail"
	busy := &fault.Error{Kind: fault.Unavailable, Code: "busy", Message: "Try later.", RetryAfter: time.Second}
	errs := []error{nil, busy, busy.Because(errors.New("a host path")), &sandbox.Ended{Reason: "It exited.", Stderr: "oops"}, errors.New("plain")}
	var server rpc.Server
	fail.Handle(&server, func(_ context.Context, i int) (rpc.None, error) { return rpc.None{}, errs[i] })
	client, stop := serve(t, &server)
	for i, want := range errs {
		if _, got := fail.Do(t.Context(), client, i); !reflect.DeepEqual(got, want) {
			t.Errorf("got %#v, want %#v", got, want)
		}
	}
	if _, err := fail.Do(t.Context(), client, len(errs)); err == nil || errors.Is(err, rpc.ErrUnreachable) {
		t.Errorf("a handler's panic gave %v", err)
	}
	stop()
	if _, err := fail.Do(t.Context(), client, 0); !errors.Is(err, rpc.ErrUnreachable) {
		t.Errorf("with no server, a call gave %v", err)
	}
}

func TestACancelledCallStillHearsOfWhatWasMade(t *testing.T) {
	const build rpc.Call[bool, string] = "/test/Build"
	var server rpc.Server
	began := make(chan struct{})
	build.Handle(&server, func(ctx context.Context, finishes bool) (string, error) {
		began <- struct{}{}
		if <-ctx.Done(); finishes {
			return "made", nil
		}
		return "", ctx.Err()
	})
	client, _ := serve(t, &server)
	why := errors.New("the caller left")
	for _, finishes := range []bool{true, false} {
		ctx, cancel := context.WithCancelCause(t.Context())
		go func() {
			<-began
			cancel(why)
		}()
		if got, err := build.Do(ctx, client, finishes); finishes && (got != "made" || err != nil) || !finishes && !errors.Is(err, why) {
			t.Errorf("a call that finishes (%v) gave %q, %v", finishes, got, err)
		}
	}
}

func TestAHandoffPassesTheDescriptorItself(t *testing.T) {
	const open rpc.Handoff[string] = "/test/Open"
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	var server rpc.Server
	open.Handle(&server, func(_ context.Context, name string) (rpc.Descriptor, error) {
		if name != "pipe" {
			return nil, fault.New(fault.NotFound, "unknown", "There is none.")
		}
		return writer, nil
	})
	client, stop := serve(t, &server)
	if _, err := open.File(t.Context(), client, "other"); !fault.Is(err, fault.NotFound) {
		t.Errorf("a refusal gave %v", err)
	}
	file, err := open.File(t.Context(), client, "pipe")
	if err != nil {
		t.Fatal(err)
	}
	stop()
	_, err = file.WriteString("with the server gone")
	err = errors.Join(err, file.Close())
	// The end of the pipe shows that the server closed its copy.
	if got, unread := io.ReadAll(reader); string(got) != "with the server gone" || err != nil || unread != nil {
		t.Errorf("got %q: %v, %v", got, err, unread)
	}
}
