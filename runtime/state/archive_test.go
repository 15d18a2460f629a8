package state

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"

	"bulkhead/internal/inorder"
)

func TestAnArchiveComesBackWholeOrNotAtAll(t *testing.T) {
	top := t.TempDir()
	key, err := loadKey(filepath.Join(top, "key"))
	if err != nil {
		t.Fatal(err)
	}
	path, from, to := filepath.Join(top, "archive"), filepath.Join(top, "from"), filepath.Join(top, "to")
	unpack := func() (string, error) {
		if err := errors.Join(os.RemoveAll(to), os.Mkdir(to, 0o700)); err != nil {
			return "", err
		}
		a, err := openArchive[string](path, key)
		if err != nil {
			return "", err
		}
		defer a.close()
		return a.About, a.unpack(to)
	}
	rapid.Check(t, func(t *rapid.T) {
		err := errors.Join(os.RemoveAll(from), os.Mkdir(from, 0o700))
		files := map[string][]byte{"empty": nil}
		for _, name := range []string{"memory", "disk"} {
			files[name] = bytes.Join(rapid.SliceOf(rapid.SliceOf(rapid.Byte())).Draw(t, name), make([]byte, 9000))
		}
		for name, content := range inorder.Map(files) {
			err = errors.Join(err, os.WriteFile(filepath.Join(from, name), content, 0o600))
		}
		err = errors.Join(err, writeArchive(path, key, "a secret", from, func(int64) error { return nil }))
		about, failed := unpack()
		if err != nil || failed != nil || about != "a secret" {
			t.Fatal(about, err, failed)
		}
		for name, want := range inorder.Map(files) {
			if got, err := os.ReadFile(filepath.Join(to, name)); err != nil || !bytes.Equal(got, want) {
				t.Fatalf("%s came back changed: %v", name, err)
			}
		}
		stored, _ := os.ReadFile(path)
		if at := rapid.IntRange(0, len(stored)-1).Draw(t, "damage"); rapid.Bool().Draw(t, "cut") {
			stored = stored[:at]
		} else {
			stored[at] ^= 0x80
		}
		if err := os.WriteFile(path, stored, 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := unpack(); err == nil {
			t.Fatal("a damaged archive was unpacked")
		}
	})
}
