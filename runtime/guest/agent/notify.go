package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/fsnotify/fsnotify"

	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

// folderWatch sends the changes in a folder to the host.
type folderWatch struct {
	*fsnotify.Watcher
	conn      *wire.Conn
	recursive bool
}

func notify(conn *wire.Conn, folder string, recursive bool) (rest, error) {
	if info, err := os.Stat(folder); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return nil, fmt.Errorf("%s is not a folder", folder)
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, err
	}
	w := folderWatch{watcher, conn, recursive}
	if err := w.add(folder, func(string) error { return nil }); err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return func() error {
		go func() {
			_, _, _ = conn.ReadFrame() // The host sends nothing, so this returns when it leaves.
			_ = w.Close()
		}()
		return conn.Send(wire.Reply{Error: w.relay().Error()})
	}, nil
}

// add watches a folder, and if the watch is recursive, those under it. It tells found of what is there already.
func (w folderWatch) add(folder string, found func(name string) error) error {
	if !w.recursive {
		return w.Add(folder)
	}
	watched, top := len(w.WatchList()), folder+"/" // The slash follows a link to the folder itself.
	return filepath.WalkDir(top, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && name != top {
			err = found(name)
		}
		if err == nil && entry.IsDir() {
			if watched++; watched > sandbox.MaxWatchedFolders {
				return fmt.Errorf("a watch covers at most %d folders", sandbox.MaxWatchedFolders)
			}
			err = w.Add(name)
		}
		if errors.Is(err, fs.ErrNotExist) { // It has just gone.
			return nil
		}
		return err
	})
}

// relay returns why the watch has ended.
func (w folderWatch) relay() error {
	for {
		select {
		case event, open := <-w.Events:
			if !open {
				return fsnotify.ErrClosed
			}
			if err := w.tell(event); err != nil {
				return err
			}
		case err := <-w.Errors:
			return errors.Join(errors.New("some changes were missed"), err)
		}
	}
}

func (w folderWatch) tell(event fsnotify.Event) error {
	send := func(kind, name string) error {
		return w.conn.Send(wire.Reply{Change: &sandbox.FileChange{Type: kind, Path: name}})
	}
	switch {
	case event.Has(fsnotify.Remove | fsnotify.Rename):
		return send("removed", event.Name)
	case !event.Has(fsnotify.Create):
		return send("modified", event.Name)
	}
	if err := send("created", event.Name); err != nil {
		return err
	}
	if info, err := os.Lstat(event.Name); err == nil && info.IsDir() && w.recursive {
		// What was put there before its watch began has no event of its own.
		return w.add(event.Name, func(name string) error { return send("created", name) })
	}
	return nil
}
