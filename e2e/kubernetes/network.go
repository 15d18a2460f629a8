package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"

	"github.com/vishvananda/netlink"
)

// Node N has the address 10.200.0.1N, and its pods are in 10.201.N.0/24.
const (
	hubIP        = "10.200.0.1"
	podRange     = "10.201.0.0/16"
	serviceRange = "10.202.0.0/24"
	nodeCount    = 2
)

func nodeIP(number int) string { return fmt.Sprintf("10.200.0.1%d", number) }

func podsOf(number int) string { return fmt.Sprintf("10.201.%d.0/24", number) }

// hardwareAddress is fixed for the hub and each node, so that others' ARP entries outlive a restart.
func hardwareAddress(number int) net.HardwareAddr {
	return net.HardwareAddr{2, 0, 0, 0, 0, byte(number)}
}

var bridge = netlink.LinkAttrs{Name: "hub", HardwareAddr: hardwareAddress(0), TxQLen: -1}

func (c *Cluster) makeHub() {
	c.t.Helper()
	var err error
	c.hub, err = newNamespace()
	c.must(err)
	c.t.Cleanup(c.hub.close)
	c.must(c.hub.links.LinkAdd(&netlink.Bridge{LinkAttrs: bridge}))
	c.must(c.hub.raise(bridge.Name, hubIP+"/24"))
	c.must(routeToPods(c.hub, 0))
}

// routeToPods adds routes to the pods of each node but the one with this number.
func routeToPods(from *namespace, except int) (err error) {
	for number := 1; number <= nodeCount; number++ {
		if number != except {
			_, pods, _ := net.ParseCIDR(podsOf(number))
			err = errors.Join(err, from.links.RouteAdd(&netlink.Route{Dst: pods, Gw: net.ParseIP(nodeIP(number))}))
		}
	}
	return err
}

// cable is the hub's end of the node's link.
func (n *Node) cable() netlink.Link {
	n.c.t.Helper()
	link, err := n.c.hub.links.LinkByName(n.Name)
	n.c.must(err)
	return link
}

// connect links a node's new namespace to the hub.
func (n *Node) connect(own *namespace) {
	c := n.c
	c.t.Helper()
	hub, err := c.hub.links.LinkByName(bridge.Name)
	c.must(err)
	veth := netlink.NewVeth(netlink.LinkAttrs{Name: n.Name, MasterIndex: hub.Attrs().Index, TxQLen: -1})
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = "eth0", hardwareAddress(n.number), netlink.NsFd(own.handle)
	c.must(c.hub.links.LinkAdd(veth))
	c.must(c.hub.raise(n.Name, ""))
	c.must(own.raise("eth0", n.IP+"/24"))
	c.must(own.links.RouteAdd(&netlink.Route{Gw: net.ParseIP(hubIP)}))
	c.must(routeToPods(own, n.number))
}

// Cut drops every packet between the node and all else, while its pods run on.
// Kubernetes marks it as not ready after about 20 seconds.
func (n *Node) Cut() {
	n.c.t.Helper()
	n.c.must(n.c.hub.links.LinkSetDown(n.cable()))
}

// Heal undoes Cut. Kubernetes may take some seconds to see that the node is back.
func (n *Node) Heal() {
	n.c.t.Helper()
	n.c.must(n.c.hub.links.LinkSetUp(n.cable()))
}

// Dial connects from the hub to the IP address of a node, a pod, PostgreSQL or S3.
// It reaches no Service's cluster IP, and takes no names, which would be looked up outside the hub.
func (c *Cluster) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, fmt.Errorf("dial %s in the cluster: %w", address, err)
	}
	err = c.hub.do(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Dialer connects to a port of the node, such as a NodePort, whatever address it is asked for.
func (n *Node) Dialer(port int) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		return n.c.Dial(ctx, "tcp", net.JoinHostPort(n.IP, strconv.Itoa(port)))
	}
}

// Transport sends each request to a port of the node, and leaves its Host as it is.
func (n *Node) Transport(port int) *http.Transport {
	transport := &http.Transport{DialContext: n.Dialer(port)}
	n.c.t.Cleanup(transport.CloseIdleConnections)
	return transport
}

// Listen opens a port in the hub, which pods can reach.
func (c *Cluster) Listen() (listener net.Listener) {
	c.t.Helper()
	c.must(c.hub.do(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", hubIP+":0")
		return err
	}))
	return listener
}
