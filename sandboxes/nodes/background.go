package nodes

import (
	"context"
	"time"

	"bulkhead/runtime/guest"
	"bulkhead/runtime/sandbox"
)

// ask is call for an operation with a result.
func ask[T any](ctx context.Context, g Guest, operation func(context.Context) (T, error)) (result T, err error) {
	err = g.call(ctx, func(ctx context.Context) (err error) {
		result, err = operation(ctx)
		return err
	})
	return result, err
}

// Spawn starts a process that outlives the call, on a pseudo-terminal if size is set.
func (g Guest) Spawn(ctx context.Context, process sandbox.Process, label string, size *sandbox.TerminalSize) (sandbox.Background, error) {
	process.Reseeds = g.sandbox.about.Bare
	return ask(ctx, g, func(ctx context.Context) (sandbox.Background, error) {
		return g.client.Spawn(ctx, process, label, size)
	})
}

// Backgrounds lists the processes that Spawn started, oldest first.
func (g Guest) Backgrounds(ctx context.Context) ([]sandbox.Background, error) {
	return ask(ctx, g, g.client.Backgrounds)
}

// Follow opens the output of one of them, from an offset on, until it ends or patience does.
func (g Guest) Follow(ctx context.Context, handle int, offset int64, patience time.Duration) (guest.Output, error) {
	return ask(ctx, g, func(ctx context.Context) (guest.Output, error) { return g.client.Follow(ctx, handle, offset, patience) })
}

// Feed writes to its input, and may then close that.
func (g Guest) Feed(ctx context.Context, handle int, input []byte, closeInput bool) error {
	return g.call(ctx, func(ctx context.Context) error { return g.client.Feed(ctx, handle, input, closeInput) })
}

// Signal sends one, such as "SIGTERM", to it and its group.
func (g Guest) Signal(ctx context.Context, handle int, name string) error {
	return g.call(ctx, func(ctx context.Context) error { return g.client.Signal(ctx, handle, name) })
}

// Resize changes its terminal.
func (g Guest) Resize(ctx context.Context, handle int, size sandbox.TerminalSize) error {
	return g.call(ctx, func(ctx context.Context) error { return g.client.Resize(ctx, handle, size) })
}

// Notify starts to watch a folder.
func (g Guest) Notify(ctx context.Context, folder string, recursive bool) (guest.Changes, error) {
	return ask(ctx, g, func(ctx context.Context) (guest.Changes, error) { return g.client.Notify(ctx, folder, recursive) })
}
