package web

import (
	"io"
	"io/fs"
	"net/http"
	"path"
	"strconv"
	"time"

	"github.com/gofiber/fiber/v2"

	"bulkhead/internal/fault"
	"bulkhead/sandboxes/ondemand"
)

func (s *site) apiReadFile(c *fiber.Ctx) error {
	v := visitOf(c)
	out := stream{c: c, mediaType: "application/octet-stream", filename: path.Base(c.Query("path"))}
	return out.end(s.Machines.ReadFile(v.Context(), v.caller(), c.Params("id"), c.Query("path"), out))
}

// upload reads a body of any size, from a caller that keeps sending.
type upload struct {
	*visit
	read int64
}

func (u *upload) Read(p []byte) (int, error) {
	control := http.NewResponseController(u.writer)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout))
	n, err := u.Body.Read(p)
	if u.read += int64(n); u.read > ondemand.MaxFileBytes {
		return 0, fault.New(fault.TooLarge, "too_large", "A file may be at most %d GiB.", ondemand.MaxFileBytes>>30)
	}
	if err != nil && err != io.EOF { //nolint:errorlint // A reader never wraps it.
		return n, fault.New(fault.Malformed, "incomplete_body", "The file was cut short, or stalled for %s, so it was not written.", bodyTimeout)
	}
	_ = control.SetReadDeadline(time.Time{})
	return n, err
}

func (s *site) apiWriteFile(c *fiber.Ctx) error {
	v := visitOf(c)
	mode, err := strconv.ParseUint(c.Query("mode", "0"), 8, 9)
	if err != nil {
		return fault.BadField("mode", "mode must be permissions in octal, such as 755.")
	}
	v.changeDetail = c.Query("path")
	c.Status(http.StatusNoContent)
	return s.Machines.WriteFile(v.Context(), v.caller(), c.Params("id"), c.Query("path"), fs.FileMode(mode), &upload{visit: v})
}

func (s *site) apiDeleteFile(c *fiber.Ctx) error {
	v := visitOf(c)
	v.changeDetail = c.Query("path")
	c.Status(http.StatusNoContent)
	return s.Machines.DeleteFile(v.Context(), v.caller(), c.Params("id"), c.Query("path"))
}

func (s *site) apiListFiles(c *fiber.Ctx) error {
	v := visitOf(c)
	files, err := s.Machines.ListFiles(v.Context(), v.caller(), c.Params("id"), c.Query("path", "."))
	if err != nil {
		return err
	}
	return sendList(c, files, "")
}
