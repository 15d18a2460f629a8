package runner

import (
	"fmt"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"golang.org/x/sys/unix"
)

// needed is what Go's runtime and wazero call once the module is loaded. None of it opens a
// file, makes a socket or starts a program.
var needed = []string{
	"read", "write", "pread64", "close", "fcntl", "fstat", "ppoll", "recvmsg", "sendmsg", "shutdown", "getsockopt", "getsockname", "getpeername",
	"epoll_ctl", "epoll_pwait", "munmap", "madvise", "futex", "nanosleep", "sched_yield", "sched_getaffinity", "clock_gettime", "getrandom",
	"rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sigaltstack", "restart_syscall", "getpid", "gettid", "tgkill", "exit", "exit_group",
}

// confine has every other system call of every thread fail, for code that might get out of wazero.
func confine() error {
	with := func(name string, argument uint32, test seccomp.Operation, value uint64) seccomp.NameWithConditions {
		return seccomp.NameWithConditions{Name: name, Conditions: seccomp.ArgumentConditions{{Argument: argument, Operation: test, Value: value}}}
	}
	err := seccomp.LoadFilter(seccomp.Filter{NoNewPrivs: true, Flag: seccomp.FilterFlagTSync, Policy: seccomp.Policy{
		DefaultAction: seccomp.ActionErrno,
		Syscalls: []seccomp.SyscallGroup{{Action: seccomp.ActionAllow, Names: needed, NamesWithCondtions: []seccomp.NameWithConditions{
			with("clone", 0, seccomp.BitsSet, unix.CLONE_THREAD),
			with("mmap", 2, seccomp.BitsNotSet, unix.PROT_EXEC),
			with("mprotect", 2, seccomp.BitsNotSet, unix.PROT_EXEC),
		}}},
	}})
	if err != nil {
		return fmt.Errorf("can't be confined: %w", err)
	}
	return nil
}
