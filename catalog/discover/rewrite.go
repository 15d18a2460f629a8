package discover

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/natefinch/atomic"
)

var (
	urlKeys = []string{"url", "serverUrl", "httpUrl"}
	// launchKeys say how a server is started or reached. The other fields of an entry stay.
	launchKeys = append(strings.Fields(`command args env envFile env_vars cwd dev sandbox sandboxEnabled type transport remote
		headers headersHelper http_headers env_http_headers bearer_token bearer_token_env_var
		auth oauth oauth_resource scopes authProviderType targetAudience targetServiceAccount`), urlKeys...)
)

// Move has an entry start a command in place of its server.
type Move struct {
	Server  Server
	Command string
	Args    []string
}

// change takes the launchKeys out of an entry, and adds fields.
type change []field

type field struct {
	key string
	// value is a string or a []any of them.
	value any
}

func (m Move) change() (c change) {
	if m.Server.entry["type"] != nil {
		c = append(c, field{"type", "stdio"})
	}
	args := []any{}
	for _, arg := range m.Args {
		args = append(args, arg)
	}
	return append(c, field{"command", m.Command}, field{"args", args})
}

func (c change) apply(entry map[string]any) {
	for _, key := range launchKeys {
		delete(entry, key)
	}
	for _, f := range c {
		entry[f.key] = f.value
	}
}

// Rewrite makes moves that are all in one file, after it has copied that into a folder of backups.
// It reads the file again, since its client may have written to it. It returns the copy's path.
func Rewrite(moves []Move, backups string) (backup string, err error) {
	path, err := filepath.EvalSymlinks(moves[0].Server.File) // A link stays one.
	if err != nil {
		return "", err
	}
	f, err := readFile(moves[0].Server.File)
	if err != nil {
		return "", err
	}
	data, err := f.rewritten(moves)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o200 == 0 {
		return "", errors.New("it is read-only")
	}
	if backup, err = keep(f.stored, backups, strings.ReplaceAll(strings.ToLower(moves[0].Server.Client), " ", "-")+"-*-"+filepath.Base(path)); err != nil {
		return "", fmt.Errorf("make a backup: %w", err)
	}
	return backup, atomic.WriteFile(path, bytes.NewReader(data))
}

// keep writes a new file that only its owner can read.
func keep(data []byte, dir, pattern string) (string, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	file, err := os.CreateTemp(dir, pattern)
	if err != nil {
		return "", err
	}
	_, err = file.Write(data)
	return file.Name(), errors.Join(err, file.Sync(), file.Close())
}

// rewritten uses the file up. It checks that the new text means what the old one did, but for the moves.
func (f *file) rewritten(moves []Move) (_ []byte, err error) {
	text := slices.Clone(f.text)
	for _, m := range moves {
		entry := f.object(m.Server.keys)
		if !reflect.DeepEqual(entry, m.Server.entry) {
			return nil, fmt.Errorf("its entry %q has changed meanwhile", m.Server.Name)
		}
		c := m.change()
		if text, err = f.edit(text, m.Server.keys, c); err != nil {
			return nil, err
		}
		c.apply(entry)
	}
	if got, err := f.decode(text); err != nil || !reflect.DeepEqual(got, f.root) {
		return nil, errors.New("it is written in a way that can't be edited safely")
	}
	return f.encoding.NewEncoder().Bytes(text)
}
