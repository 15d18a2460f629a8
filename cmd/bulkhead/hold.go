package main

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
	"time"

	"golang.org/x/sys/unix"

	"bulkhead/gateway"
)

// A backup connects to this socket, in the data folder, to have serve leave the data
// folders alone. Serve answers with one line, and holds them until the connection ends.
const (
	holdSocket   = "hold.sock"
	holdGranted  = "held\n"
	holdPatience = time.Minute
)

// socketIn names the socket by a path that is short however long the folder's is.
func socketIn(dir *os.File) string { return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), holdSocket) }

func (p *platform) serveHolds(ctx context.Context, door *gateway.Gateway) error {
	dir, err := os.Open(p.dataDir)
	if err != nil {
		return err
	}
	p.stop.Push(dir.Close)
	_ = os.Remove(socketIn(dir)) // A crash leaves one.
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socketIn(dir))
	if err != nil {
		return err
	}
	p.stop.Push(listener.Close)
	if err := os.Chmod(socketIn(dir), 0o600); err != nil {
		return err
	}
	go func() {
		for conn, err := listener.Accept(); !errors.Is(err, net.ErrClosed); conn, err = listener.Accept() {
			if err != nil {
				time.Sleep(time.Second) // The process is out of descriptors.
				continue
			}
			p.hold(ctx, conn, door)
		}
	}()
	return nil
}

func (p *platform) hold(ctx context.Context, conn net.Conn, door *gateway.Gateway) {
	defer func() { _ = conn.Close() }()
	waiting, cancel := context.WithTimeoutCause(ctx, holdPatience, fmt.Errorf("a server with a data folder had calls in flight for all of %s", holdPatience))
	defer cancel()
	release, err := p.runtime.HoldData(waiting, door.SleepServer)
	if err != nil {
		_, _ = fmt.Fprintln(conn, err)
		return
	}
	defer release()
	if _, err := io.WriteString(conn, holdGranted); err == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
}

// holdData asks serve to hold the data folders, or if none runs, keeps one from starting.
func holdData(ctx context.Context, dataDir string) (release func(), err error) {
	lock, err := os.OpenFile(filepath.Join(dataDir, lockName), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
		return func() { _ = lock.Close() }, nil
	}
	_ = lock.Close()
	dir, err := os.Open(dataDir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socketIn(dir))
	if err != nil {
		return nil, fmt.Errorf("serve is starting or stopping, so try again shortly: %w", err)
	}
	release = func() { _ = conn.Close() }
	defer context.AfterFunc(ctx, release)()
	if answer, err := bufio.NewReader(conn).ReadString('\n'); answer != holdGranted {
		release()
		return nil, errors.Join(fmt.Errorf("serve could not pause the data folders: %s", strings.TrimSpace(answer)), err)
	}
	return release, nil
}
