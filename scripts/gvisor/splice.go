//go:build ignore

package linux

import (
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/kernel/pipe"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/pkg/waiter"
)

const (
	// spliceOnFlag is no flag of Linux's. Bulkhead's agent passes it, and no other with it.
	spliceOnFlag = 0x100
	// spliceOnStep is small, since a pipe allocates what is asked for. It is more than a pipe
	// takes atomically, so one that has any room takes some.
	spliceOnStep = 32 << 10
)

// spliceOn repeats a splice between a pipe and another file until the input ends or a signal
// comes, whatever its count. It waits even if the files are non-blocking.
func spliceOn(t *kernel.Task, in, out *vfs.FileDescription) (uintptr, *kernel.SyscallControl, error) {
	from, fromPipe := in.Impl().(*pipe.VFSPipeFD)
	to, toPipe := out.Impl().(*pipe.VFSPipeFD)
	if fromPipe == toPipe {
		return 0, nil, linuxerr.EINVAL
	}
	move := func() (int64, error) {
		if fromPipe {
			return from.SpliceToNonPipe(t, out, -1, spliceOnStep)
		}
		return to.SpliceFromNonPipe(t, in, -1, spliceOnStep)
	}
	entry, readable := waiter.NewChannelEntry(eventMaskRead)
	if err := in.EventRegister(&entry); err != nil {
		return 0, nil, err
	}
	defer in.EventUnregister(&entry)

	var total int64
	var err error
	for err == nil {
		if in.Readiness(eventMaskRead)&eventMaskRead == 0 {
			err = t.Block(readable)
			continue
		}
		var n int64
		n, err = move()
		total += n
		if linuxerr.Equals(linuxerr.ErrWouldBlock, err) {
			err = awaitRoom(t, out)
		} else if n == 0 {
			break
		}
		if err == nil && t.Interrupted() {
			err = linuxerr.ErrInterrupted
		}
	}
	return uintptr(total), nil, HandleIOError(t, total != 0, err, linuxerr.EINTR, "splice", out)
}

// awaitRoom listens to out only meanwhile, or each read at its other end would wake the task.
func awaitRoom(t *kernel.Task, out *vfs.FileDescription) error {
	entry, writable := waiter.NewChannelEntry(eventMaskWrite)
	if err := out.EventRegister(&entry); err != nil {
		return err
	}
	defer out.EventUnregister(&entry)
	if out.Readiness(eventMaskWrite)&eventMaskWrite != 0 {
		return nil
	}
	return t.Block(writable)
}
