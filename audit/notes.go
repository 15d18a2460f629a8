package audit

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

const notesFolder = "notes"

// Leave records an operator's command, whose process doesn't have the trail open.
// The one that does adds it within seconds, or when it next starts.
func Leave(dataDir, tenantID, command, detail string) error {
	now := time.Now().UTC()
	r := Record{TenantID: tenantID, At: now, Kind: Change, ActorType: ByOperator, Method: command, Detail: detail}
	dir := filepath.Join(dataDir, Folder, notesFolder)
	line, err := entry{Tenant: tenantID, Record: r}.line()
	if err = errors.Join(err, os.MkdirAll(dir, 0o700)); err == nil {
		err = replaceFile(filepath.Join(dir, fmt.Sprintf("%d-%s.json", now.UnixNano(), rand.Text())), line)
	}
	if err != nil {
		return fmt.Errorf("leave an audit record: %w", err)
	}
	return nil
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
