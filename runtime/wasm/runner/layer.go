package runner

import (
	"io"
	"io/fs"

	"github.com/erofs/go-erofs"
)

// layer reads an erofs image in this process, since the host's kernel never mounts one that a guest made.
type layer struct {
	fs.FS
	image io.ReaderAt
}

func openLayer(image io.ReaderAt) (fs.FS, error) {
	files, err := erofs.Open(image)
	return layer{files, image}, err
}

// Open returns a file that can seek, if its bytes are in one piece, as a guest packs them.
func (l layer) Open(name string) (fs.File, error) {
	file, err := l.FS.Open(name)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	placed, ok := info.(interface{ DataRange() []erofs.DataRange })
	if !ok || !info.Mode().IsRegular() || len(placed.DataRange()) > 1 {
		return file, err
	}
	var offset int64
	for _, piece := range placed.DataRange() {
		offset = piece.Offset
	}
	return seekable{file, io.NewSectionReader(l.image, offset, info.Size())}, nil
}

type seekable struct {
	fs.File
	*io.SectionReader
}

func (s seekable) Read(p []byte) (int, error) { return s.SectionReader.Read(p) }
