// Package network gives each tenant a network namespace with no uplink, and
// each of its sandboxes a /30 in it.
//
// The only things that listen in a tenant's namespace are two sockets of this
// process, and the firewall turns every packet towards them or away. The
// namespaces have no name and no mount: they go when the last descriptor or
// process in them does, and the host's own network is never touched.
package network

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"bulkhead/internal/undo"
)

// namespace is a new network namespace and a netlink socket in it.
type namespace struct {
	fd      netns.NsHandle
	netlink *netlink.Handle
}

// sysctls are set in each namespace, which may inherit the host's otherwise.
var sysctls = [][2]string{
	{"ipv4/ip_forward", "0"},
	// With no default route, this drops a packet whose source is not its link's.
	{"ipv4/conf/all/rp_filter", "1"},
	{"ipv4/conf/default/rp_filter", "1"},
	// A sandbox must hear at once that its UDP went nowhere, however often it tries.
	{"ipv4/icmp_ratelimit", "0"},
	{"ipv6/conf/all/disable_ipv6", "1"},
	{"ipv6/conf/default/disable_ipv6", "1"},
}

// newNamespace makes a namespace, and calls inside on a thread that is in it.
func newNamespace(release *undo.Stack, inside func() error) (*namespace, error) {
	ns := &namespace{}
	err := onOwnThread(func() (err error) {
		if ns.fd, err = netns.New(); err != nil {
			return err
		}
		release.Push(ns.fd.Close)
		for _, setting := range sysctls {
			err := os.WriteFile("/proc/sys/net/"+setting[0], []byte(setting[1]), 0)
			if err != nil && !errors.Is(err, fs.ErrNotExist) { // A kernel may lack IPv6.
				return err
			}
		}
		if ns.netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
			return err
		}
		release.Do(ns.netlink.Close)
		if err := ns.netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "lo"}}); err != nil {
			return err
		}
		return inside()
	})
	if err != nil {
		return nil, fmt.Errorf("create a network namespace: %w", err)
	}
	return ns, nil
}

// path is where a child process can open the namespace.
func (ns *namespace) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), int(ns.fd)) }

// onOwnThread runs f, which may change its network namespace, and changes it back.
func onOwnThread(f func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := netns.Get()
		if err != nil {
			runtime.UnlockOSThread()
			result <- err
			return
		}
		err = f()
		back := netns.Set(home)
		if back == nil { // Otherwise the thread stays locked, and ends with the goroutine.
			runtime.UnlockOSThread()
		}
		result <- errors.Join(err, back, home.Close())
	}()
	return <-result
}

// Tenant is one tenant's namespace.
type Tenant struct {
	// TCP accepts every connection that a sandbox makes; see OriginalDestination.
	TCP *net.TCPListener
	// DNS receives every query that a sandbox sends over UDP, to any address.
	DNS net.PacketConn

	ns        *namespace
	addresses *Addresses
	release   undo.Stack
}

// NewTenant makes a namespace whose links get their /30s from addresses.
func NewTenant(addresses *Addresses) (_ *Tenant, err error) {
	t := &Tenant{addresses: addresses}
	defer t.release.OnError(&err)
	t.ns, err = newNamespace(&t.release, func() (err error) {
		if t.TCP, err = net.ListenTCP("tcp4", &net.TCPAddr{Port: proxyPort}); err != nil {
			return err
		}
		t.release.Do(func() { _ = t.TCP.Close() })
		if t.DNS, err = new(net.ListenConfig).ListenPacket(context.Background(), "udp4", fmt.Sprintf(":%d", dnsPort)); err != nil {
			return err
		}
		t.release.Do(func() { _ = t.DNS.Close() })
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := installFirewall(t.ns); err != nil {
		return nil, fmt.Errorf("set up the tenant's firewall: %w", err)
	}
	return t, nil
}

// Close closes both sockets and lets the namespace go. Close its links first.
func (t *Tenant) Close() error { return t.release.Run() }
