package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"bulkhead/runtime/guest/wire"
)

// Adopt replaces what a restored kernel still has of the snapshot's source.
func (microVM) Adopt(identity wire.Identity) error {
	now := unix.NsecToTimespec(identity.UnixNano)
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
		return fmt.Errorf("set the clock: %w", err)
	}
	if err := reseedKernel(identity.Entropy); err != nil {
		return fmt.Errorf("reseed the kernel: %w", err)
	}
	if err := setAddress(identity); err != nil {
		return fmt.Errorf("set the address: %w", err)
	}
	return nil
}

// reseedKernel doesn't count on the kernel having noticed the restore by itself.
func reseedKernel(entropy []byte) error {
	random, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = random.Close() }()
	// A struct rand_pool_info: bits of entropy, a size in bytes, and the bytes.
	info := binary.NativeEndian.AppendUint32(nil, uint32(8*len(entropy)))
	info = append(binary.NativeEndian.AppendUint32(info, uint32(len(entropy))), entropy...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, random.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&info[0]))); errno != 0 {
		return errno
	}
	return unix.IoctlSetInt(int(random.Fd()), unix.RNDRESEEDCRNG, 0)
}

func setAddress(identity wire.Identity) error {
	const loopback = 1
	route, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer route.Close()
	device, err := route.LinkByName("eth0")
	if err != nil {
		return err
	}
	old, err := route.AddrList(device, netlink.FAMILY_V4)
	for _, address := range old { // Its routes go with it.
		err = errors.Join(err, route.AddrDel(device, &address))
	}
	if device.Attrs().Flags&net.FlagUp == 0 {
		err = errors.Join(err, route.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopback}}), route.LinkSetUp(device))
	}
	address := &net.IPNet{IP: identity.Address.Addr().AsSlice(), Mask: net.CIDRMask(identity.Address.Bits(), 32)}
	return errors.Join(err,
		route.AddrAdd(device, &netlink.Addr{IPNet: address}),
		route.RouteAdd(&netlink.Route{LinkIndex: device.Attrs().Index, Gw: identity.Gateway.AsSlice()}),
	)
}
