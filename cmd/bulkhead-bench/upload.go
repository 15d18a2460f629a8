package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"mime/multipart"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"bulkhead/e2e/instance"
	"bulkhead/servers/spec"
	"bulkhead/web/serverform"
)

const (
	uploadBytes    = 64 << 20
	uploadTargetMB = 200
)

// upload measures how far Bulkhead's memory rises from the request that adds a source of the largest size until
// the server is ready. Each way has a new Bulkhead, which has no freed memory to use again.
func (b *bench) upload(ctx context.Context) error {
	script, err := os.ReadFile(filepath.Join(b.root, "cmd/bulkhead-bench/echo.cjs"))
	if err != nil {
		return err
	}
	noise := make([]byte, uploadBytes-len(script))
	_, _ = rand.Read(noise) // It never fails.
	overREST := func(files, encoded object) func(*ours) error {
		files["echo.cjs"] = string(script)
		source := object{"type": "files", "runtime": "node", "command": []string{"node", "echo.cjs"}, "files": files, "files_base64": encoded}
		return func(o *ours) error {
			_, err := o.add(ctx, "large", object{"name": "large", "source": source, "pool": object{"warm": 0}})
			return errors.Join(err, o.tryOnce(ctx, "large", subject{try: echo}))
		}
	}
	const line = "a \"line\" of text that JSON has to escape\n"
	binary, text := overREST(object{}, object{"large": noise}), overREST(object{"large": strings.Repeat(line, len(noise)/len(line))}, object{})
	rows, worst := []string{"\tat rest\tthe peak adds"}, 0.0
	for _, way := range []struct {
		name     string
		baseline bool
		add      func(*ours) error
	}{{"REST, in base64", false, binary}, {"REST, as text", false, text}, {"The dashboard's form", false, nil}, {baseline + ": REST, in base64", true, binary}} {
		next := &bench{options: b.options, report: b.report}
		var rest, peak float64
		var o *ours
		if way.baseline {
			o, err = next.startBaseline(ctx)
		} else {
			o, err = next.startBulkhead(ctx)
		}
		if err == nil && way.add == nil {
			way.add, err = next.throughTheForm(ctx, o, map[string][]byte{"echo.cjs": script, "large": noise})
		}
		if err == nil {
			rest, peak, err = o.peakOf(way.add)
		}
		if err := errors.Join(err, next.cleanup.Run()); err != nil {
			return fmt.Errorf("%s: %w", way.name, err)
		}
		if rows = append(rows, fmt.Sprintf("%s\t%.0f MB\t%.0f MB", way.name, rest, peak-rest)); !way.baseline {
			worst = max(worst, peak-rest)
		}
	}
	b.report.table("Bulkhead's own processes, while a 64 MiB files source is added and built", rows...)
	b.report.verdicts = append(b.report.verdicts, verdict{measure: "Memory to add a 64 MiB files source, the worst way", got: worst, target: uploadTargetMB, unit: " MB"})
	return nil
}

// peakOf adds up each process's own peak during work, in MB, whether or not those came together.
func (o *ours) peakOf(work func(*ours) error) (rest, peak float64, err error) {
	const resetPeak = "5"
	pids := o.processes()
	if o.running.Role(instance.Front) == 0 { // The baseline is one process.
		pids = pids[:1]
	}
	for _, pid := range pids {
		err = errors.Join(err, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte(resetPeak), 0))
	}
	rest, failed := statusOf("VmRSS", pids...)
	if err := errors.Join(err, failed, work(o)); err != nil {
		return 0, 0, err
	}
	peak, err = statusOf("VmHWM", pids...)
	return rest, peak, err
}

// throughTheForm signs in, and returns what adds a server of these files as a browser would.
func (b *bench) throughTheForm(ctx context.Context, o *ours, files map[string][]byte) (func(*ours) error, error) {
	link, err := o.running.SetupLink(ctx)
	if err != nil {
		return nil, err
	}
	person, err := becomeOperator(ctx, o.URL, link) // Who thereby owns the tenant, which has no other owner.
	if err != nil {
		return nil, err
	}
	// Hashing the password has left memory that the upload would use again.
	if err := o.running.Stop(); err != nil {
		return nil, err
	}
	if o.running, err = instance.Start(ctx, o.running.Options); err != nil {
		return nil, err
	}
	b.cleanup.Push(o.running.Stop)
	person.url, o.URL = o.running.URL, o.running.URL
	def := spec.NewDefinition()
	def.Name, def.Pool, def.Source = "large", spec.Pool{}, spec.Source{Type: spec.SourceFiles, Runtime: "node", Command: []string{"node", "echo.cjs"}}
	var body bytes.Buffer
	form := multipart.NewWriter(&body) // Which can't fail on a buffer.
	for name, value := range serverform.Of(def).Values {
		_ = form.WriteField(name, value)
	}
	for name, content := range files {
		part, _ := form.CreateFormFile("upload", name)
		_, _ = part.Write(content)
	}
	_ = form.Close()
	return func(o *ours) error {
		if err := person.send(ctx, http.MethodPost, "/t/"+url.PathEscape(o.Slug)+"/new-server", form.FormDataContentType(), &body); err != nil {
			return err
		}
		return errors.Join(o.awaitReady(ctx, "large"), o.tryOnce(ctx, "large", subject{try: echo}))
	}, nil
}
