package archive

import (
	"archive/tar"
	"crypto/sha256"
	"io"
	"path"
	"slices"
	"strings"
	"time"
)

const maxPathBytes, maxNameBytes = 1024, 255

// checker writes the entries that it finds safe.
type checker struct {
	tar    *tar.Writer
	limits Limits
	// kinds has the type of each path so far, by its hash, so that long names take no more memory.
	kinds   map[pathHash]byte
	entries int
	bytes   int64
}

func newChecker(w io.Writer, limits Limits) *checker {
	return &checker{tar: tar.NewWriter(w), limits: limits, kinds: map[pathHash]byte{}}
}

func (c *checker) tooMany() error { return refuse("has more than %d files", c.limits.Files) }

func (c *checker) tooLarge() error { return refuse("unpacks to more than %d MiB", c.limits.Bytes>>20) }

type pathHash [20]byte

func hash(name string) pathHash {
	sum := sha256.Sum256([]byte(name))
	return pathHash(sum[:])
}

// inside returns a name in its plain form, or false if it is not one within the folder.
func inside(name string) (string, bool) {
	if len(name) > maxPathBytes {
		return "", false
	}
	parts := strings.Split(name, "/")
	bad := path.IsAbs(name) || strings.Contains(name, "\x00") || len(parts[0]) == 2 && parts[0][1] == ':' ||
		slices.ContainsFunc(parts, func(part string) bool { return part == ".." || len(part) > maxNameBytes })
	return path.Clean(name), !bad
}

func (c *checker) add(in *tar.Header, content io.Reader) error {
	if in.Typeflag == tar.TypeXGlobalHeader { // git archive writes one.
		return nil
	}
	name, ok := inside(in.Name)
	if !ok || name == "." && in.Typeflag != tar.TypeDir {
		return refuse("has the path %.200q, which is too long or not inside its folder", in.Name)
	}
	out := &tar.Header{Name: name, Typeflag: in.Typeflag, Mode: in.Mode&0o755 | 0o600, ModTime: time.Unix(min(max(in.ModTime.Unix(), 0), 1<<32), 0)}
	switch in.Typeflag {
	case tar.TypeDir:
		out.Mode |= 0o700
	case tar.TypeReg, tar.TypeGNUSparse:
		if out.Typeflag, out.Size = tar.TypeReg, in.Size; in.Size > c.limits.Bytes-c.bytes {
			return c.tooLarge()
		}
		c.bytes += in.Size
	case tar.TypeSymlink:
		// In a clean target ".." comes only at the start, and so never follows another link.
		out.Linkname = path.Clean(in.Linkname)
		if _, ok := inside(path.Join(path.Dir(name), out.Linkname)); !ok || path.IsAbs(out.Linkname) || len(out.Linkname) > maxPathBytes {
			return refuse("has the link %.200q, which leads out of its folder", name)
		}
	case tar.TypeLink:
		if out.Linkname, ok = inside(in.Linkname); !ok || c.kinds[hash(out.Linkname)] != tar.TypeReg {
			return refuse("has the hard link %.200q, which is not to an earlier file of its own", name)
		}
	default:
		return refuse("has %.200q, which is not a file, a folder or a link", name)
	}
	if name == "." {
		return nil
	}
	if err := c.claim(name, out.Typeflag); err != nil {
		return err
	}
	if err := c.tar.WriteHeader(out); err != nil || out.Typeflag != tar.TypeReg {
		return err
	}
	source := &watched{r: content}
	n, err := io.Copy(c.tar, source)
	if source.err != nil || err == nil && n != out.Size {
		return errDamaged
	}
	return err
}

// claim records a path and its folders. No path changes its type, so none goes through a link.
func (c *checker) claim(name string, kind byte) error {
	if kind == tar.TypeLink {
		kind = tar.TypeReg
	}
	for at := name; at != "."; at, kind = path.Dir(at), tar.TypeDir {
		known, seen := c.kinds[hash(at)]
		switch {
		case seen && known == tar.TypeSymlink && at != name:
			return refuse("has the path %.200q, which goes through a link", name)
		case seen && known != kind:
			return refuse("has %.200q twice, as different kinds of file", at)
		case seen && kind == tar.TypeDir:
			return nil
		}
		if c.entries++; c.entries > c.limits.Files {
			return c.tooMany()
		}
		c.kinds[hash(at)] = kind
	}
	return nil
}
