package spec

import (
	"archive/tar"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/runtime/sandbox"
	"bulkhead/servers/archive"
	"bulkhead/servers/install"
)

// MaxMounts bounds a server's mounts.
const MaxMounts = 16

// maxUnpackedBytes is what a build has room for.
const maxUnpackedBytes = 2 << 30

// Mount attaches files to every sandbox of a server. They come from one of Files (with
// FilesBase64), ArchiveBase64, Git and Host. With none, the folder is empty.
type Mount struct {
	Path string `json:"path"`
	// Writable lets a sandbox change its own copy, which ends with it.
	Writable      bool              `json:"writable,omitempty"`
	Files         map[string]string `json:"files,omitempty"`
	FilesBase64   map[string]string `json:"files_base64,omitempty"`
	ArchiveBase64 string            `json:"archive_base64,omitempty"`
	Git           *Repository       `json:"git,omitempty"`
	// Host is a file or a folder of the host's, in one that the operator approved for the tenant.
	Host string `json:"host,omitempty"`
}

// HasFiles reports whether it has inline files.
func (m Mount) HasFiles() bool { return len(m.Files)+len(m.FilesBase64) > 0 }

// IsPlainPath reports whether a path is absolute, clean and not too long.
func IsPlainPath(name string) bool {
	return plaintext.IsText(name) && len(name) <= maxPathBytes && path.IsAbs(name) && path.Clean(name) == name && !strings.ContainsAny(name, "\r\n") &&
		!slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return len(part) > 255 })
}

// Overlap reports whether one path is within the other.
func Overlap(a, b string) bool { return sandbox.Within(a, b) || sandbox.Within(b, a) }

// CanMountAt reports whether a path is one that a mount may have.
func CanMountAt(name string) bool { return IsPlainPath(name) && sandbox.CheckMountPath(name) == nil }

func (d Definition) validateMounts() error {
	switch {
	case len(d.Mounts) > MaxMounts:
		return fault.BadField("mounts", "A server may have at most %d mounts.", MaxMounts)
	case len(d.Mounts) > 0 && d.Source.Type == SourceRemote:
		return fault.BadField("mounts", "A remote server doesn't run here, so it can have no mounts.")
	}
	stored, unpacked := 0, byteCount(0)
	for i, m := range d.Mounts {
		field := fmt.Sprintf("mounts.%d", i)
		if !IsPlainPath(m.Path) {
			return fault.BadField(field+".path", `A mount's path must be absolute, such as /notes, with no "..", no final slash, and at most %d bytes.`, maxPathBytes)
		}
		switch refusal := sandbox.CheckMountPath(m.Path); {
		case refusal != nil:
			return fault.BadField(field+".path", "A mount at %s %v. Choose another path, such as /mnt/files.", m.Path, refusal)
		case d.Data != nil && Overlap(m.Path, sandbox.DataDir):
			return fault.BadField(field+".path", "%s is the server's data folder. Choose another path, or upload the files to that folder.", sandbox.DataDir)
		case slices.ContainsFunc(d.Mounts[:i], func(o Mount) bool { return Overlap(m.Path, o.Path) }):
			return fault.BadField(field+".path", "The mount at %s overlaps another.", m.Path)
		case slices.ContainsFunc(d.Secrets, func(b Binding) bool { return b.File != "" && Overlap(m.Path, b.File) }):
			return fault.BadField(field+".path", "The mount at %s would cover a secret's file.", m.Path)
		}
		size, err := m.validateContent(field, &unpacked)
		if err == nil && unpacked > maxUnpackedBytes {
			err = fault.BadField(field+".archive_base64", "The mounts' archives may unpack to %d GiB in all.", maxUnpackedBytes>>30)
		}
		if stored += size; err == nil && stored > maxFilesBytes {
			tooLarge := fault.New(fault.TooLarge, "too_large", "The mounts' files and archives may add up to %d MiB. Larger ones can come from git or a host folder.", maxFilesBytes>>20)
			tooLarge.Field, err = field, tooLarge
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// validateContent also returns how many bytes are stored with the mount. It writes an archive to unpacked.
func (m Mount) validateContent(field string, unpacked io.Writer) (size int, err error) {
	given := slices.DeleteFunc([]bool{m.HasFiles(), m.ArchiveBase64 != "", m.Git != nil, m.Host != ""}, func(is bool) bool { return !is })
	switch {
	case len(given) > 1:
		return 0, fault.BadField(field, "A mount takes its files from one of files, archive_base64, git and host.")
	case m.Git != nil:
		return 0, m.Git.validate(field + ".git")
	case m.Host != "" && !IsPlainPath(m.Host):
		return 0, fault.BadField(field+".host", `A host folder's path must be absolute, with no ".." and no final slash.`)
	case m.HasFiles():
		files, err := checkFiles(field, m.Files, m.FilesBase64)
		for _, file := range files {
			size += file.Size
		}
		return size, err
	case m.ArchiveBase64 != "":
		if err = m.WriteTar(unpacked); err == nil {
			return base64.RawStdEncoding.DecodedLen(len(strings.TrimRight(m.ArchiveBase64, "="))), nil
		}
		if refusal, ok := errors.AsType[archive.Error](err); ok {
			return 0, fault.BadField(field+".archive_base64", "The archive %v.", refusal)
		}
		return 0, fault.BadField(field+".archive_base64", "archive_base64 is not standard base64.")
	}
	return 0, nil
}

// WriteTar writes the files that are stored with the mount.
func (m Mount) WriteTar(w io.Writer) error {
	if m.ArchiveBase64 != "" {
		return archive.ToTar(w, base64.NewDecoder(base64.StdEncoding, strings.NewReader(m.ArchiveBase64)), install.MountLimits)
	}
	files, err := checkFiles("mounts", m.Files, m.FilesBase64)
	out := tar.NewWriter(w)
	for _, file := range files {
		if err == nil {
			err = out.WriteHeader(&tar.Header{Name: file.Name, Mode: 0o755, Size: int64(file.Size), ModTime: time.Now()})
		}
		if err == nil {
			_, err = io.Copy(out, file.Open())
		}
	}
	return cmp.Or(err, out.Close())
}

type byteCount int

func (n *byteCount) Write(p []byte) (int, error) {
	*n += byteCount(len(p))
	return len(p), nil
}
