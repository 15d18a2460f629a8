// Package bundletest makes bundles for tests.
package bundletest

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"strings"
)

// Zip returns an archive of pairs of names and contents. Content that starts with
// "->" makes a symbolic link.
func Zip(pairs ...string) []byte {
	var archive bytes.Buffer
	out := zip.NewWriter(&archive)
	for i := 0; i < len(pairs); i += 2 {
		header := &zip.FileHeader{Name: pairs[i], Method: zip.Deflate}
		content, link := strings.CutPrefix(pairs[i+1], "->")
		if link {
			header.SetMode(fs.ModeSymlink | 0o777)
		}
		// It writes to memory, and so can't fail.
		file, _ := out.CreateHeader(header)
		_, _ = file.Write([]byte(content))
	}
	_ = out.Close()
	return archive.Bytes()
}
