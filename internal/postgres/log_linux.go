package postgres

import (
	"errors"
	"io"
	"os"
	"path/filepath"
)

// TrimLog keeps the log of the cluster in dataDir within its limit while the server
// runs. The server appends, so the file can be emptied under it.
func TrimLog(dataDir string) error {
	path := filepath.Join(dataDir, clusterName+".log")
	info, err := os.Stat(path)
	if err != nil || info.Size() <= maxLogBytes {
		return nil // An outside database has no log here.
	}
	log, err := os.Open(path)
	if err != nil {
		return err
	}
	newest, err := io.ReadAll(io.NewSectionReader(log, info.Size()-maxLogBytes, maxLogBytes))
	if err := errors.Join(err, log.Close()); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(path+".old", newest, 0o600), os.Truncate(path, 0))
}
