// Package network gives each tenant a network namespace with no uplink, and
// each of its sandboxes a /30 in it.
//
// The only things that listen in a tenant's namespace are two sockets of the egress
// process, and the firewall turns every packet towards them or away. The
// namespaces have no name and no mount: they go when the last descriptor or
// process in them does, and the host's own network is never touched.
package network

import (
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

func newNamespace(release *undo.Stack) (*namespace, error) {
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
		return ns.netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "lo"}})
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
	ns        *namespace
	addresses *Addresses
	release   undo.Stack
}

// NewTenant makes a namespace whose links get their /30s from addresses.
func NewTenant(addresses *Addresses) (_ *Tenant, err error) {
	t := &Tenant{addresses: addresses}
	defer t.release.OnError(&err)
	t.ns, err = newNamespace(&t.release)
	if err != nil {
		return nil, err
	}
	if err := installFirewall(t.ns); err != nil {
		return nil, fmt.Errorf("set up the tenant's firewall: %w", err)
	}
	return t, nil
}

// inside runs f on a thread that is in the namespace.
func (t *Tenant) inside(f func() error) error {
	return onOwnThread(func() error {
		if err := netns.Set(t.ns.fd); err != nil {
			return err
		}
		return f()
	})
}

// ListenTCP opens the socket that accepts every connection that a sandbox makes; see
// OriginalDestination. While there is none, they are refused.
func (t *Tenant) ListenTCP() (listener *net.TCPListener, err error) {
	err = t.inside(func() (err error) {
		listener, err = net.ListenTCP("tcp4", &net.TCPAddr{Port: proxyPort})
		return err
	})
	return listener, err
}

// ListenDNS opens the socket that receives every query that a sandbox sends over UDP, to any address.
func (t *Tenant) ListenDNS() (conn *net.UDPConn, err error) {
	err = t.inside(func() (err error) {
		conn, err = net.ListenUDP("udp4", &net.UDPAddr{Port: dnsPort})
		return err
	})
	return conn, err
}

// Close lets the namespace go. Close its links first.
func (t *Tenant) Close() error { return t.release.Run() }
