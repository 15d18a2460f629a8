package worker

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"bulkhead/runtime/datafolder"
	"bulkhead/runtime/rpc"
)

// A backup connects to this socket, in the data folder, to have the worker leave the data
// folders alone. The worker answers with one line, and keeps them frozen until the connection
// ends. That line is granted and the paths of the drives that stay mounted, or else failed, a
// drive's path and why. A later release's backup must be able to ask this of an earlier one.
const (
	freezeSocket  = "hold.sock"
	freezeGranted = "held"
	freezeFailed  = "failed"
)

func serveFreezes(dataDir string, folders *datafolder.Store) (stop func(), _ error) {
	listener, err := rpc.Socket(filepath.Join(dataDir, freezeSocket)).Listen(os.Geteuid())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); !errors.Is(err, net.ErrClosed); conn, err = listener.Accept() {
			if err != nil {
				time.Sleep(time.Second) // The process is out of descriptors.
				continue
			}
			freeze(ctx, conn, folders)
		}
	})
	return func() {
		cancel()
		_ = listener.Close()
		serving.Wait()
	}, nil
}

func freeze(ctx context.Context, conn net.Conn, folders *datafolder.Store) {
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	paused, thaw, err := folders.Freeze(ctx)
	if failed, ok := errors.AsType[*datafolder.Error](err); ok {
		_, _ = fmt.Fprintln(conn, freezeFailed, failed.Path, strings.Join(strings.Fields(failed.Err.Error()), " "))
	}
	if err != nil {
		return
	}
	defer thaw()
	if _, err := fmt.Fprintln(conn, freezeGranted, strings.Join(paused, " ")); err == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
}

// Freeze is datafolder.Store's, for another process. describe puts a drive's path into words.
func Freeze(ctx context.Context, dataDir string, describe func(path string) string) (paused []string, thaw func(), err error) {
	conn, err := rpc.Socket(filepath.Join(dataDir, freezeSocket)).Dial(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("serve is starting or stopping, so try again shortly: %w", err)
	}
	thaw = func() { _ = conn.Close() }
	defer context.AfterFunc(ctx, thaw)()
	answer, err := bufio.NewReader(conn).ReadString('\n')
	words := strings.Fields(answer)
	if err == nil && len(words) > 0 && words[0] == freezeGranted {
		return words[1:], thaw, nil
	}
	if thaw(); len(words) > 2 && words[0] == freezeFailed {
		return nil, nil, fmt.Errorf("serve could not hold %s: %s", describe(words[1]), strings.Join(words[2:], " "))
	}
	return nil, nil, errors.Join(fmt.Errorf("serve could not hold the data folders, so try again: %s", strings.TrimSpace(answer)), err)
}
