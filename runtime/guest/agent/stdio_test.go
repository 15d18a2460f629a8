package agent

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"bulkhead/internal/tail"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/guest/wire"
)

func check(t *rapid.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// dial is a driver's, for an agent in this process.
func (a *agent) dial(context.Context) (net.Conn, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	go a.serve(wire.NewConn(fileConn{os.NewFile(uintptr(pair[0]), "agent")}))
	return fileConn{os.NewFile(uintptr(pair[1]), "host")}, nil
}

func TestStdioSurvivesDetachesAtAnyByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		stdin, toServer, inErr := os.Pipe()
		fromServer, stdout, outErr := os.Pipe()
		pipes, err := newStdio(toServer, fromServer, rapid.Bool().Draw(t, "splices"))
		check(t, errors.Join(inErr, outErr, err))
		a := &agent{server: &server{stdio: pipes, stderr: tail.New(1)}}
		host := guest.NewServer(guest.NewClient(a.dial), nil)
		check(t, host.Attach(t.Context()))

		var input, output []byte
		for i, bytes := range []*[]byte{&input, &output} {
			*bytes = make([]byte, rapid.SampledFrom([]int{0, 1, laneChunk, pipeBytes + 1, 2*pipeBytes + 17}).Draw(t, "size"))
			_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(*bytes)
		}
		var gotInput, gotOutput bytes.Buffer
		var writing sync.WaitGroup
		writing.Go(func() { _, _ = host.Stdio().Write(input) })
		writing.Go(func() { _, _ = stdout.Write(output) })
		for range rapid.IntRange(0, 6).Draw(t, "detaches") {
			_, inErr := io.CopyN(&gotInput, stdin, rapid.Int64Range(0, int64(len(input)-gotInput.Len())).Draw(t, "the server reads"))
			_, outErr := io.CopyN(&gotOutput, host.Stdio(), rapid.Int64Range(0, int64(len(output)-gotOutput.Len())).Draw(t, "the host reads"))
			check(t, errors.Join(inErr, outErr, host.Detach(t.Context()), host.Attach(t.Context())))
		}
		_, err = io.CopyN(&gotInput, stdin, int64(len(input)-gotInput.Len()))
		check(t, err)
		go func() {
			writing.Wait()
			pipes.end()
		}()
		_, err = io.Copy(&gotOutput, host.Stdio())
		check(t, errors.Join(err, host.Detach(t.Context()), stdin.Close(), stdout.Close(), unix.Close(pipes.stdin)))
		if !bytes.Equal(gotInput.Bytes(), input) || !bytes.Equal(gotOutput.Bytes(), output) {
			t.Fatalf("sent %d and %d bytes, and got %d and %d, or others", len(input), len(output), gotInput.Len(), gotOutput.Len())
		}
	})
}
