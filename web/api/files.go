package api

import (
	"io"
	"io/fs"
	"net/http"
	"path"
	"strconv"

	"bulkhead/internal/fault"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/web/site"
	"bulkhead/web/visit"
)

// Files serves the files of sandboxes that were made by API.
type Files struct{ onDemand *ondemand.Service }

// NewFiles takes its services from cfg.
func NewFiles(cfg site.Config) Files { return Files{cfg.OnDemand} }

// ReadFile sends the file that the query names, as an attachment.
func (h Files) ReadFile(v *visit.Visit) error {
	out := visit.Stream{Visit: v, MediaType: "application/octet-stream", Filename: path.Base(v.Query("path"))}
	return out.End(h.onDemand.ReadFile(v.Context(), Caller(v), v.Params("id"), v.Query("path"), out))
}

// upload bounds a file of unknown size.
type upload struct {
	body io.Reader
	read int64
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.body.Read(p)
	if u.read += int64(n); u.read > ondemand.MaxFileBytes {
		return 0, fault.New(fault.TooLarge, "too_large", "A file may be at most %d GiB.", ondemand.MaxFileBytes>>30)
	}
	return n, err
}

// WriteFile stores the body as that file.
func (h Files) WriteFile(v *visit.Visit) error {
	mode, err := strconv.ParseUint(v.Query("mode", "0"), 8, 9)
	if err != nil {
		return fault.BadField("mode", "mode must be permissions in octal, such as 755.")
	}
	v.ChangeDetail = v.Query("path")
	v.Status(http.StatusNoContent)
	return h.onDemand.WriteFile(v.Context(), Caller(v), v.Params("id"), v.Query("path"), fs.FileMode(mode), &upload{body: v.Steady("file", "it was not written")})
}

// DeleteFile removes that file or folder.
func (h Files) DeleteFile(v *visit.Visit) error {
	v.ChangeDetail = v.Query("path")
	v.Status(http.StatusNoContent)
	return h.onDemand.DeleteFile(v.Context(), Caller(v), v.Params("id"), v.Query("path"))
}

func (h Files) listFiles(v *visit.Visit) error {
	return v.Answer(whole(h.onDemand.ListFiles(v.Context(), Caller(v), v.Params("id"), v.Query("path", "."))))
}

func (h Files) readFolder(v *visit.Visit) error {
	name := v.Query("path", ondemand.WorkDir)
	out := visit.Stream{Visit: v, MediaType: "application/gzip", Filename: path.Base(name) + ".tar.gz"}
	return out.End(h.onDemand.ReadFolder(v.Context(), Caller(v), v.Params("id"), name, out))
}

func (h Files) writeFolder(v *visit.Visit) error {
	v.ChangeDetail = v.Query("path", ondemand.WorkDir)
	v.Status(http.StatusNoContent)
	return h.onDemand.WriteFolder(v.Context(), Caller(v), v.Params("id"), v.ChangeDetail, &upload{body: v.Steady("archive", "only part of it was written")})
}

func (h Files) watchFolder(v *visit.Visit) error {
	recursive, err := strconv.ParseBool(v.Query("recursive", "true"))
	if err != nil {
		return fault.BadField("recursive", "recursive must be true or false.")
	}
	patience, err := patienceOf(v)
	if err != nil {
		return err
	}
	out := newEvents(v)
	err = h.onDemand.Watch(v.Context(), Caller(v), v.Params("id"), v.Query("path", "."), recursive, patience, out.begin, func(change ondemand.FileChange) error { return out.send(change) })
	return out.end(map[string]bool{"done": true}, err)
}
