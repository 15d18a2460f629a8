package agent

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// confine becomes program, under a seccomp filter that refuses new processes and new
// programs, and allows threads. It returns only if it fails.
//
// The filter has to be in place before the one execve that is wanted. So it lets
// through an execve whose three unused arguments hold a random ticket, and the ticket
// goes with this process's memory: only a privileged tracer can read a filter back.
func confine(program string, argv []string) error {
	path, err := syscall.BytePtrFromString(program)
	if err != nil {
		return err
	}
	arguments, err := syscall.SlicePtrFromStrings(argv)
	if err != nil {
		return err
	}
	environment, err := syscall.SlicePtrFromStrings(os.Environ())
	if err != nil {
		return err
	}
	var ticket [3]uint64
	if err := binary.Read(rand.Reader, binary.NativeEndian, &ticket); err != nil {
		return err
	}
	filter := confinement(ticket)
	runtime.LockOSThread() // A filter binds one thread, which is the one that survives execve.
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("give up new privileges: %w", err)
	}
	whole := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&whole))); errno != 0 {
		return fmt.Errorf("forbid subprocesses: %w", errno)
	}
	_, _, errno := unix.RawSyscall6(unix.SYS_EXECVE, uintptr(unsafe.Pointer(path)), uintptr(unsafe.Pointer(&arguments[0])), uintptr(unsafe.Pointer(&environment[0])),
		uintptr(ticket[0]), uintptr(ticket[1]), uintptr(ticket[2]))
	return fmt.Errorf("run %s: %w", program, errno)
}

func confinement(ticket [3]uint64) []unix.SockFilter {
	// Offsets in struct seccomp_data. Both architectures are little-endian.
	const number, architecture, arguments = 0, 4, 16
	const refuse, absent = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM), unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
	// x32 calls have this bit, and amd64's architecture.
	const x32 = 0x40000000
	var filter []unix.SockFilter
	load := func(offset int) {
		filter = append(filter, unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: uint32(offset)})
	}
	give := func(result uint32) {
		filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: result})
	}
	// when gives a result if the comparison with what was loaded comes out as wanted.
	when := func(comparison uint16, value uint32, wanted bool, result uint32) {
		jump := unix.SockFilter{Code: unix.BPF_JMP | comparison | unix.BPF_K, K: value, Jt: 1}
		if wanted {
			jump.Jt, jump.Jf = 0, 1
		}
		filter = append(filter, jump)
		give(result)
	}
	// only adds steps that apply to one call, and that end with a result.
	only := func(call uint32, steps func()) {
		at := len(filter)
		filter = append(filter, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call})
		steps()
		filter[at].Jf = uint8(len(filter) - at - 1)
	}

	load(architecture)
	when(unix.BPF_JEQ, auditArchitecture, false, absent)
	load(number)
	when(unix.BPF_JGE, x32, true, absent)
	// A filter can't read clone3's flags. The C library falls back on clone.
	when(unix.BPF_JEQ, unix.SYS_CLONE3, true, absent)
	for _, call := range append([]uint32{unix.SYS_EXECVEAT}, forkCalls...) {
		when(unix.BPF_JEQ, call, true, refuse)
	}
	only(unix.SYS_CLONE, func() {
		load(arguments)
		when(unix.BPF_JSET, unix.CLONE_THREAD, false, refuse)
		give(unix.SECCOMP_RET_ALLOW)
	})
	only(unix.SYS_EXECVE, func() {
		for i, part := range ticket {
			for half := range 2 {
				load(arguments + 8*(3+i) + 4*half)
				when(unix.BPF_JEQ, uint32(part>>(32*half)), false, refuse)
			}
		}
		give(unix.SECCOMP_RET_ALLOW)
	})
	give(unix.SECCOMP_RET_ALLOW)
	return filter
}
