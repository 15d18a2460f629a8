package sandbox

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Mount puts attached files at a path. A template's nth mount is the nth in its layer of mounts.
type Mount struct {
	Path string `json:"path"`
	// Writable lets the server change its own copy, on the private overlay.
	Writable bool `json:"writable,omitempty"`
}

var (
	// closedFolders take no mount, at any depth.
	closedFolders = []string{
		"/bin", "/boot", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/libx32", "/proc", "/root", "/run", "/sbin", "/sys", "/usr",
		"/var/lib/dpkg", "/var/lock", "/var/run", ServerDir + "/node_modules", ServerDir + "/venv",
	}
	// sharedFolders may hold a mount, and may not be covered by one.
	sharedFolders = []string{ServerDir, ServerHome, "/tmp", "/var/tmp"}
)

// Within reports whether a clean, absolute path is the folder dir or is under it.
func Within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// CheckMountPath says why nothing may be mounted at a clean, absolute path. The error
// completes "A mount there …".
func CheckMountPath(path string) error {
	if strings.HasPrefix(path, "/.bulkhead") || Within(path, "/bulkhead-guest") {
		return errors.New("would cover Bulkhead's own files")
	}
	for _, dir := range slices.Concat(closedFolders, sharedFolders) {
		if Within(dir, path) {
			return fmt.Errorf("would cover the system folder %s", dir)
		}
	}
	for _, dir := range closedFolders {
		if Within(path, dir) {
			return fmt.Errorf("would be inside the system folder %s", dir)
		}
	}
	return nil
}
