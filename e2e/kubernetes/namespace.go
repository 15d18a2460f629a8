package kubernetes

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// namespace is a network namespace with no name, so that it ends with the test's process.
type namespace struct {
	handle netns.NsHandle
	links  *netlink.Handle
}

// newNamespace returns a namespace that forwards packets, with its loopback up.
func newNamespace() (*namespace, error) {
	n := &namespace{}
	err := onOwnThread(func() (err error) {
		if n.handle, err = netns.New(); err != nil {
			return err
		}
		if n.links, err = netlink.NewHandle(); err != nil {
			return err
		}
		// This file belongs to the namespace of the thread that opens it.
		return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0o644)
	})
	if err != nil {
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	return n, n.raise("lo", "")
}

// do calls f inside the namespace. Goroutines that f starts are outside it.
func (n *namespace) do(f func() error) error {
	return onOwnThread(func() error {
		if err := netns.Set(n.handle); err != nil {
			return err
		}
		return f()
	})
}

// onOwnThread calls f on a thread that nothing else uses meanwhile, and then moves the thread back to its namespace.
func onOwnThread(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := netns.Get()
		if err != nil {
			result <- err
			return
		}
		err = f()
		// A thread that can't go back stays locked, and so ends with this goroutine.
		back := netns.Set(home)
		if back == nil {
			runtime.UnlockOSThread()
		}
		result <- errors.Join(err, back, home.Close())
	}()
	return <-result
}

// raise brings a link up, and gives it an address in CIDR form unless that is empty.
func (n *namespace) raise(name, cidr string) error {
	link, err := n.links.LinkByName(name)
	if err != nil {
		return err
	}
	if cidr != "" {
		address, err := netlink.ParseAddr(cidr)
		if err != nil {
			return err
		}
		if err := n.links.AddrAdd(link, address); err != nil {
			return err
		}
	}
	return n.links.LinkSetUp(link)
}

// path names the namespace for nsenter.
func (n *namespace) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.handle) }

func (n *namespace) close() {
	n.links.Close()
	_ = n.handle.Close()
}
