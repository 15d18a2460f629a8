package module

import (
	"github.com/tetratelabs/wazero/experimental"
	"golang.org/x/sys/unix"
)

const pageBytes = 64 << 10

// memory is one instance's linear memory. It is mapped outside Go's heap, so that it grows
// without a copy, takes only the pages that are touched, and goes back to the kernel at once.
type memory struct {
	limit  uint64
	mapped []byte
	// refused says that the instance asked for more than the limit.
	refused bool
}

// Allocate implements experimental.MemoryAllocator.
func (m *memory) Allocate(_, most uint64) experimental.LinearMemory {
	// After a failure, all that is asked for is refused.
	m.mapped, _ = unix.Mmap(-1, 0, int(min(most, m.limit)), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	return m
}

// Reallocate implements experimental.LinearMemory.
func (m *memory) Reallocate(size uint64) []byte {
	if size > uint64(len(m.mapped)) {
		m.refused = true
		return nil
	}
	return m.mapped[:size:size]
}

// Free implements experimental.LinearMemory. It may be repeated.
func (m *memory) Free() {
	if m.mapped != nil {
		_ = unix.Munmap(m.mapped) // It fails only for what is not mapped.
		m.mapped = nil
	}
}
