package audit

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"bulkhead/internal/owner"
)

const notesFolder = "notes"

// Command is the record of an operator's command.
func Command(tenantID, command, detail string) Record {
	return Record{TenantID: tenantID, At: time.Now().UTC(), Kind: Change, ActorType: ByOperator, Method: command, Detail: detail}
}

// Leave records an operator's command, whose process doesn't have the trail open.
// The one that does adds it within seconds, or when it next starts.
func Leave(dataDir, tenantID, command, detail string) error {
	r := Command(tenantID, command, detail)
	line, err := entry{Tenant: tenantID, Record: r}.line()
	if err == nil {
		err = writeNote(filepath.Join(dataDir, Folder), fmt.Sprintf("%d-%s.json", r.At.UnixNano(), rand.Text()), line)
	}
	if err != nil {
		return fmt.Errorf("leave an audit record: %w", err)
	}
	return nil
}

// writeNote runs as root in a folder that is the front's, so it follows no link out of that, and
// gives what it makes to the folder's owner.
func writeNote(dir, name string, line []byte) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	info, err := root.Stat(".")
	if err = errors.Join(err, root.MkdirAll(notesFolder, 0o700)); err != nil {
		return err
	}
	name = filepath.Join(notesFolder, name)
	draft, err := root.OpenFile(name+".draft", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	uid, gid := owner.Of(info)
	_, err = draft.Write(line)
	if err := errors.Join(err, draft.Chown(uid, gid), draft.Sync(), draft.Close(), root.Lchown(notesFolder, uid, gid)); err != nil {
		return err
	}
	return root.Rename(name+".draft", name)
}

// collectNotes may record a note twice after a crash, and never loses one.
func (t *Trail) collectNotes() {
	dir := filepath.Join(t.dir, notesFolder)
	files, _ := os.ReadDir(dir) // There is none until the first note.
	for _, file := range files {
		if filepath.Ext(file.Name()) == ".json" {
			if err := t.collect(filepath.Join(dir, file.Name())); err != nil {
				t.config.Log.Error("An operator's command was not added to the audit trail", "error", err)
			}
		}
	}
}

func (t *Trail) collect(path string) error {
	line, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	r, err := parseLine(line)
	if err != nil {
		return errors.Join(err, os.Rename(path, path+".damaged"))
	}
	if t.config.Now().Sub(r.At) > time.Minute {
		r.Detail += " It ran at " + r.At.Format(time.RFC3339) + ", while Bulkhead was stopped."
	}
	if err := t.Record(r.Record); err != nil {
		return err
	}
	return os.Remove(path)
}
