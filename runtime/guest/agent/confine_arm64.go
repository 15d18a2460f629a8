package agent

import "golang.org/x/sys/unix"

const auditArchitecture = unix.AUDIT_ARCH_AARCH64

// forkCalls is empty, because here a fork is a clone.
var forkCalls []uint32
