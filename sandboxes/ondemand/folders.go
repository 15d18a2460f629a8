package ondemand

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/internal/tail"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// FileChange is one event in a folder that is watched.
type FileChange = sandbox.FileChange

// chore runs one of the agent's, and returns its complaint as a refusal.
func chore(ctx context.Context, box *nodes.Sandbox, input io.Reader, output io.Writer, argv []string) error {
	complaint := tail.New(1024)
	exit, err := box.Exec(ctx, sandbox.Process{Argv: argv, Dir: "/", Root: true, Timeout: MaxTimeout}, input, output, complaint)
	if err == nil && !exit.OK() {
		return guest.Refusal(plaintext.Clean(strings.TrimSpace(strings.TrimPrefix(complaint.String(), "bulkhead-guest: "))))
	}
	return err
}

// ReadFolder copies a folder's files, folders and links to w, as a gzipped tar. The host never parses it.
func (s *Service) ReadFolder(ctx context.Context, by Caller, id, name string, w io.Writer) error {
	return s.usePath(ctx, by, id, name, func(box *nodes.Sandbox, name string) error {
		left := MaxFileBytes
		return chore(ctx, box, nil, budget{w, &left}, wire.Chore(wire.ChoreExport, name))
	})
}

// WriteFolder adds what a gzipped tar holds to a folder, which it makes if need be. After an error, part of it may be there.
func (s *Service) WriteFolder(ctx context.Context, by Caller, id, name string, archive io.Reader) error {
	return s.usePath(ctx, by, id, name, func(box *nodes.Sandbox, name string) error {
		// The archive is read here, since a command's input may be read after it has ended.
		input, sender := io.Pipe()
		var importing errgroup.Group
		importing.Go(func() error {
			defer func() { _ = input.Close() }()
			return chore(ctx, box, input, nil, wire.Chore(wire.ChoreImport, name))
		})
		_, unread := io.Copy(sender, archive)
		if _ = sender.Close(); errors.Is(unread, io.ErrClosedPipe) {
			unread = nil
		}
		return cmp.Or(unread, importing.Wait())
	})
}

// Watch calls began once no change in a folder can be missed, and then tell for each, until patience ends.
// It doesn't keep the sandbox busy, so a pause, a snapshot or a fork ends it with an error.
func (s *Service) Watch(ctx context.Context, by Caller, id, name string, recursive bool, patience time.Duration, began func(), tell func(FileChange) error) error {
	l, err := s.find(ctx, by, id)
	if err != nil {
		return err
	}
	var changes guest.Changes
	interruptions := l.interruptions.Load()
	err = s.usePath(ctx, by, id, name, func(box *nodes.Sandbox, name string) (err error) {
		changes, err = box.Notify(ctx, path.Clean(name), recursive)
		return err
	})
	if err != nil {
		return err
	}
	began()
	watching, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err = changes.Each(watching, tell); watching.Err() != nil {
		return context.Cause(ctx)
	}
	if err := l.whyInterrupted(ctx, interruptions, err); err != nil {
		return err
	}
	return fault.New(fault.Conflict, "watch_interrupted", "A snapshot or a fork ended the watch, so changes may have been missed. Watch again, and then list the folder.")
}
