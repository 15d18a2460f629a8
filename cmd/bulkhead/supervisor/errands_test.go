package supervisor

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"bulkhead/internal/certs"
	"bulkhead/servers/archive"
)

func TestErrandsGoOnlyWhereTheOperatorSaid(t *testing.T) {
	dir, shared := t.TempDir(), t.TempDir()
	key, ran, private := filepath.Join(dir, "key.pem"), filepath.Join(dir, "ran"), filepath.Join(dir, "private")
	err := errors.Join(
		os.WriteFile(key, []byte("the key"), 0o600), os.WriteFile(private, nil, 0o600), os.WriteFile(filepath.Join(shared, "notes"), []byte("the notes"), 0o600),
		os.WriteFile(filepath.Join(dir, "prove"), []byte("#!/bin/sh\necho \"$@\" >>"+ran), 0o700))
	ready, stop, failed := Errands{
		DataDir: dir, FrontUID: os.Geteuid(), Files: []string{key}, DNSCommand: filepath.Join(dir, "prove"), DNSNames: []string{"_acme-challenge.mcp.test."},
	}.serve()
	if err := errors.Join(err, failed); err != nil {
		t.Fatal(err)
	}
	defer stop()
	c, ctx := NewClient(dir), t.Context()

	if file, err := c.OpenFile(key); err != nil || file.Close() != nil {
		t.Errorf("the certificate's key gave %v", err)
	}
	if _, err := c.OpenFile(private); err == nil {
		t.Error("a file that no flag names was opened")
	}

	value := strings.Repeat("a", 43)
	for _, challenge := range []certs.Challenge{{Name: "www.mcp.test.", Value: value}, {Name: "_acme-challenge.mcp.test.", Value: "; reboot"}} {
		if c.ProveDomain(ctx, challenge) == nil {
			t.Errorf("the command was run for %+v", challenge)
		}
	}
	err = c.ProveDomain(ctx, certs.Challenge{Present: true, Name: "_acme-challenge.mcp.test.", Value: value})
	if got, _ := os.ReadFile(ran); err != nil || string(got) != "present _acme-challenge.mcp.test. "+value+"\n" {
		t.Errorf("the command was given %q: %v", got, err)
	}

	copies := func(approved, name string) bool {
		var tar bytes.Buffer
		return c.Copy(ctx, &tar, approved, name, "files", archive.Limits{Files: 10, Bytes: 1 << 20}) == nil && tar.Len() > 0 && c.Exists(ctx, approved, name)
	}
	go func() { <-ready }()
	if err := errors.Join(c.SeedFolders(ctx, []string{shared}), c.Ready(ctx, ""), os.Rename(Folders(dir).path(), private), c.SeedFolders(ctx, []string{dir})); err != nil {
		t.Fatal(err)
	}
	if copies(dir, dir) {
		t.Error("a front that had served approved a folder")
	}
	if err := errors.Join(os.Rename(private, Folders(dir).path()), Folders(dir).Seed([]string{dir})); err != nil {
		t.Fatal(err)
	}
	if !copies(shared, shared+"/notes") || copies(dir, dir) || copies(shared, dir) || copies(shared, shared+"/../"+filepath.Base(dir)) {
		t.Error("only the approved folder should be copied")
	}
	if err := Folders(dir).Set(shared, false); err != nil || copies(shared, shared) {
		t.Errorf("a revoked folder was copied: %v", err)
	}
}
