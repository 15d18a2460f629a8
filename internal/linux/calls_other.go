//go:build !linux

package linux

import (
	"errors"
	"io/fs"
	"os"
)

// These mirror calls_linux.go, which describes them.

const OpenPath, SeekData, SeekHole = 0, -1, -1

func StatOf(fs.FileInfo) Stat                          { panic(errors.ErrUnsupported) }
func Lock(*os.File) error                              { return errors.ErrUnsupported }
func Replace(string, func(*os.File) error, bool) error { return errors.ErrUnsupported }
func Map(*os.File, int) ([]byte, error)                { return nil, errors.ErrUnsupported }
func Unmap([]byte) error                               { return errors.ErrUnsupported }
func MemoryBytes() (uint64, error)                     { return 0, errors.ErrUnsupported }
func Dup(uintptr) (int, error)                         { return 0, errors.ErrUnsupported }
func Chmod(uintptr, uint32) error                      { return errors.ErrUnsupported }
func Unread(int) (int, error)                          { return 0, errors.ErrUnsupported }
func Shutdown(int, int) error                          { return errors.ErrUnsupported }
func Rights(uintptr) []byte                            { return nil }
func Passed([]byte) (uintptr, bool)                    { return 0, false }
