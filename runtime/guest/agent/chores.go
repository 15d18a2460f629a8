package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

// Chore does what wire.Chore asked for, in a process of its own.
func Chore(name string, args []string) error {
	switch {
	case name == wire.ChoreConfine && len(args) > 1:
		return confine(args[0], args[1:])
	case name == wire.ChoreTrust:
		return trust(os.Stdin)
	case name == wire.ChoreSeal && len(args) == 2:
		return seal(args[0], args[1], os.Stdout)
	case name == wire.ChoreExport && len(args) == 1:
		return export(args[0], os.Stdout)
	case name == wire.ChoreImport && len(args) == 1:
		return importFolder(args[0], os.Stdin)
	case name == wire.ChoreExportRoot:
		return exportRoot(os.Stdout)
	case name == wire.ChoreUnpack:
		if err := enterImage(); err != nil {
			return err
		}
		return unpack(os.Stdin)
	case name == wire.ChoreAdapt && len(args) == 2:
		if err := enterImage(); err != nil {
			return err
		}
		user, err := adapt(args[0], args[1])
		if err != nil {
			return err
		}
		return json.NewEncoder(os.Stdout).Encode(user)
	}
	return fmt.Errorf("unknown chore %q", name)
}

// trust adds certificates to the system's bundle, and to Python's certifi, which some
// clients read whatever the variables say.
func trust(input io.Reader) error {
	certificates, err := io.ReadAll(input)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(sandbox.ExtraBundle), 0o755); err != nil {
		return err
	}
	bundles := []string{sandbox.ExtraBundle, sandbox.SystemBundle}
	for _, folder := range []string{".", "*", "*/lib/python*/site-packages", "/usr/local/lib/python*/site-packages"} {
		found, _ := filepath.Glob(folder + "/certifi/cacert.pem") // The pattern is well formed.
		bundles = append(bundles, found...)
	}
	for _, bundle := range bundles {
		file, err := openRegular(bundle, os.O_WRONLY|os.O_CREATE|os.O_APPEND)
		if err != nil {
			return err
		}
		_, err = file.Write(certificates)
		if err := errors.Join(err, file.Chmod(0o644), file.Close()); err != nil {
			return err
		}
	}
	return nil
}
