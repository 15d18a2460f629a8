// Package host describes the machine that Bulkhead runs on, and watches its processes.
package host

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"bulkhead/internal/linux"
)

// Instance is one Bulkhead on a host. All that it makes outside its data folder
// carries its name, so that a restart finds it and another instance leaves it alone.
type Instance struct {
	// DataDir is absolute, with links resolved.
	DataDir string
	// Name is derived from DataDir.
	Name string
}

// NewInstance returns the instance of an existing data folder.
func NewInstance(dataDir string) (Instance, error) {
	dir, err := filepath.Abs(dataDir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return Instance{}, fmt.Errorf("find the data folder: %w", err)
	}
	return Instance{DataDir: dir, Name: "bulkhead-" + Digest(dir)[:12]}, nil
}

// RunDir is for sockets, whose paths are limited to 108 bytes, and for other
// state that means nothing after a reboot.
func (i Instance) RunDir() string { return filepath.Join("/run", i.Name) }

// Digest returns a hexadecimal hash of parts.
func Digest(parts ...string) string {
	hash := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(hash, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(hash.Sum(nil))
}

// DigestFiles returns a hexadecimal hash of the files' contents.
func DigestFiles(paths ...string) (string, error) {
	hash := sha256.New()
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		_, err = io.Copy(hash, file)
		if err = errors.Join(err, file.Close()); err != nil {
			return "", err
		}
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

// CPU identifies the processor as a snapshot sees it: its model and features.
func CPU() (string, error) {
	info, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		return "", err
	}
	first, _, _ := strings.Cut(string(info), "\n\n")
	var facts []string
	for line := range strings.Lines(first) {
		switch name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) {
		case "vendor_id", "cpu family", "model", "flags", "CPU part", "Features":
			facts = append(facts, value)
		}
	}
	return Digest(facts...), nil
}

// MemoryMB is the host's physical memory.
func MemoryMB() (int, error) {
	bytes, err := linux.MemoryBytes()
	return int(bytes >> 20), err
}
