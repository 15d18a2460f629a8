// Package discover finds the MCP servers that are configured in a computer's clients, and points
// their entries somewhere else. It runs nothing, and uses no network.
//
// It promises that no credential is in an error or in the JSON of a Server, that one bad file loses
// no other, and that a rewritten file differs only in how its moved servers are started.
package discover

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"syscall"

	"bulkhead/catalog/importer"
)

// Find returns the servers in the order of their clients, and why any file could not be read.
func (c Computer) Find() (servers []Server, problems []string) {
	seen := map[string]bool{}
	for _, p := range c.places() {
		// The project may be the home folder, and two clients may share a file by a link.
		target, err := filepath.EvalSymlinks(p.path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || err == nil && seen[fmt.Sprint(target, p.keys)] {
			continue
		}
		seen[fmt.Sprint(target, p.keys)] = true
		f, err := readFile(p.path)
		if err != nil {
			problems = append(problems, fmt.Sprintf("%s was not read: %v.", p.path, err))
			continue
		}
		entries := f.entries(p.keys)
		if len(entries) > importer.MaxServers {
			entries, problems = entries[:importer.MaxServers], append(problems, fmt.Sprintf("Only the first %d servers of %s were read.", importer.MaxServers, p.path))
		}
		for _, keys := range entries {
			servers = append(servers, c.describe(p, f, keys))
		}
	}
	return servers, problems
}

// entries returns the keys that lead to each server.
func (f *file) entries(patterns [][]string) (found [][]string) {
	var walk func(at, rest []string)
	walk = func(at, rest []string) {
		switch object := f.object(at); {
		case object == nil:
		case len(rest) == 0:
			found = append(found, at)
		case rest[0] != "*":
			walk(append(slices.Clip(at), rest[0]), rest[1:])
		default:
			for _, key := range slices.Sorted(maps.Keys(object)) {
				walk(append(slices.Clip(at), key), rest[1:])
			}
		}
	}
	for _, pattern := range patterns {
		walk(nil, append(slices.Clip(pattern), "*"))
	}
	return found
}
