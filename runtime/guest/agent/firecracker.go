package agent

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"

	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

// microVM is a Linux kernel of the guest's own, which starts with nothing set up.
type microVM struct{ listener *vsock.Listener }

// Firecracker returns the platform of the Firecracker driver. It runs from the initramfs.
func Firecracker() (Platform, error) {
	if err := loadModules(); err != nil {
		return nil, err
	}
	if err := enterSystem(); err != nil {
		return nil, err
	}
	if err := tuneKernel(); err != nil {
		return nil, err
	}
	listener, err := vsock.ListenContextID(unix.VMADDR_CID_ANY, wire.VsockPort, nil)
	if err != nil {
		return nil, err
	}
	fmt.Println(wire.ReadyLine)
	return microVM{listener}, nil
}

func (microVM) Flush()           { unix.Sync() }
func (microVM) MapsLazily() bool { return false }
func (microVM) Splices() bool    { return false }

func (microVM) Socket() (in, out *os.File) { return nil, nil }

func (v microVM) Accept() (net.Conn, error) {
	for {
		conn, err := v.listener.Accept()
		if err != nil {
			return nil, err
		}
		// The server must not be able to give the agent orders.
		if from, ok := conn.RemoteAddr().(*vsock.Addr); ok && from.ContextID == vsock.Host {
			return conn, nil
		}
		_ = conn.Close()
	}
}

func loadModules() error {
	modules, err := os.ReadDir(wire.ModulesDir)
	if err != nil {
		return err
	}
	for _, module := range modules {
		code, err := os.ReadFile(path.Join(wire.ModulesDir, module.Name()))
		if err == nil {
			err = unix.InitModule(code, "")
		}
		if err != nil {
			return fmt.Errorf("load the module %s: %w", module.Name(), err)
		}
	}
	return os.RemoveAll(wire.ModulesDir) // They take the guest's memory.
}

func drive(index int) string { return "/dev/vd" + string(rune('a'+index)) }

// enterSystem makes the system image the root, as it is from the start in gVisor.
func enterSystem() error {
	const system, plain = "/system", unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	err := mountAll("/",
		mount{"devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, ""},
		mount{drive(wire.SystemDrive), system, "erofs", unix.MS_RDONLY, ""},
		mount{"/dev", system + "/dev", "", unix.MS_MOVE, ""},
		mount{"devpts", system + "/dev/pts", "devpts", unix.MS_NOSUID, "ptmxmode=0666"},
		mount{"proc", system + "/proc", "proc", plain, ""},
		mount{"sysfs", system + "/sys", "sysfs", plain | unix.MS_RDONLY, ""},
	)
	if err != nil {
		return err
	}
	// The initramfs can't be pivoted away from.
	err = errors.Join(unix.Chdir(system), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), unix.Chdir("/"))
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		err = errors.Join(err, os.Symlink("/proc/self/fd"+target, "/dev/"+name))
	}
	return err
}

// sysctls narrow what a server can reach of the guest's kernel, so that it stays
// the server's user. Nothing outside the VM depends on them.
var sysctls = map[string]string{
	"kernel/modules_disabled":          "1",
	"kernel/dmesg_restrict":            "1",
	"kernel/unprivileged_bpf_disabled": "1",
	"kernel/io_uring_disabled":         "2",
	"fs/protected_symlinks":            "1",
	"fs/protected_hardlinks":           "1",
	"net/ipv6/conf/eth0/disable_ipv6":  "1",
}

func tuneKernel() error {
	err := unix.Sethostname([]byte(wire.Hostname))
	for name, value := range sysctls {
		err = errors.Join(err, os.WriteFile("/proc/sys/"+name, []byte(value), 0))
	}
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0); errno != 0 {
		err = errors.Join(err, fmt.Errorf("give up new privileges: %w", errno))
	}
	return err
}

func (microVM) MountData(dir string) error {
	drives, err := filepath.Glob("/dev/vd?")
	if err != nil {
		return err
	}
	// Nothing may wait in this kernel's cache, which a crash of the VM would lose.
	return mountAll("/", mount{drives[len(drives)-1], dir, "ext4", unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOATIME | unix.MS_SYNCHRONOUS, "noinit_itable"})
}

func (microVM) Mount(layers int, _ sandbox.Limits) error {
	// Zeroing the inode tables would fill in the holes of the disk's file.
	mounts := []mount{{drive(wire.ScratchDrive), wire.ScratchDir, "ext4", unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOATIME, "noinit_itable"}}
	for i := range layers {
		mounts = append(mounts, mount{drive(wire.FirstLayerDrive + i), path.Join(wire.LayersDir, strconv.Itoa(i)), "erofs", unix.MS_RDONLY, ""})
	}
	return mountAll("/", mounts...)
}
