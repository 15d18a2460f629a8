package client

import (
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"bulkhead/catalog/importer"
	"bulkhead/internal/plaintext"
	"bulkhead/servers/spec"
)

// readImported returns a file, an archive of a project's folder, or the file that describes a
// repository along with that repository's URL.
func readImported(cmd *cobra.Command, name string) (data []byte, repository string, err error) {
	if importer.IsRepository(name) {
		source, err := importer.ParseRepository(name)
		if err != nil {
			return nil, "", err
		}
		data, err = fetchDescription(cmd.Context(), source)
		return data, source.URL + "#" + source.Ref + ":" + source.Dir, err
	}
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		data, err = packFolder(name)
		return data, "", err
	}
	data, err = ReadInput(cmd.InOrStdin(), name)
	return data, "", err
}

func errUndescribed(what string) error {
	return fmt.Errorf("%s has none of %s, so nothing says how to start it: add it as a server, with its command", what, strings.Join(importer.ProjectFiles, ", "))
}

func packFolder(dir string) ([]byte, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	folder := os.DirFS(dir)
	if !slices.ContainsFunc(importer.ProjectFiles, func(name string) bool { _, err := fs.Stat(folder, name); return err == nil }) {
		return nil, errUndescribed(dir)
	}
	var packed bytes.Buffer
	archive, files, room := zip.NewWriter(&packed), 0, int64(importer.MaxFolderBytes)
	err = fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		switch leftOut := name != "." && importer.IsLeftOut(path.Base(name)); {
		case err == nil && leftOut && entry.IsDir():
			return fs.SkipDir
		case err != nil || leftOut || entry.IsDir():
			return err
		}
		header := &zip.FileHeader{Name: path.Join(filepath.Base(dir), name), Method: zip.Deflate}
		header.SetMode(entry.Type() | 0o644)
		to, err := archive.CreateHeader(header)
		if files++; err != nil || !entry.Type().IsRegular() { // A link is only named, since it may lead out of the folder.
			return err
		}
		file, err := folder.Open(name)
		if err != nil {
			return err
		}
		size, err := io.Copy(to, io.LimitReader(file, room+1))
		if room -= size; room < 0 || files > importer.MaxFolderFiles {
			err = importer.ErrLargeFolder
		}
		return cmp.Or(err, file.Close())
	})
	err = cmp.Or(err, archive.SetComment(importer.FolderComment), archive.Close())
	return packed.Bytes(), err
}

// fetchDescription uses this computer's git, and so its logins. It checks nothing out.
func fetchDescription(ctx context.Context, source spec.Source) (_ []byte, err error) {
	dir, err := os.MkdirTemp("", "bulkhead-import-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	git := func(args ...string) *exec.Cmd {
		return exec.CommandContext(ctx, "git", append([]string{"--git-dir", dir}, args...)...) //nolint:gosec // The source was validated.
	}
	for _, args := range [][]string{{"init", "--quiet", "--bare"}, {"fetch", "--quiet", "--depth=1", "--no-tags", "--", source.URL, cmp.Or(source.Ref, "HEAD")}} {
		if said, err := git(args...).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("git could not fetch %s: %w: %s", source.URL, err, plaintext.Head(strings.TrimSpace(string(said)), 500))
		}
	}
	for _, name := range importer.ProjectFiles {
		show := git("cat-file", "blob", "FETCH_HEAD:"+path.Join(source.Dir, name))
		out, err := show.StdoutPipe()
		if err = cmp.Or(err, show.Start()); err != nil {
			return nil, err
		}
		data, err := io.ReadAll(io.LimitReader(out, importer.MaxTextBytes+1))
		if missing := errors.Join(out.Close(), show.Wait()); missing == nil || len(data) > importer.MaxTextBytes {
			return data, err
		}
	}
	return nil, errUndescribed(source.URL)
}
