package e2e_test

import (
	"archive/zip"
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
)

func numbered(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

func deepBundle(files int) string {
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	manifest, _ := archive.Create("manifest.json")
	_, _ = io.WriteString(manifest, `{"name":"deep","server":{"type":"node","mcp_config":{"command":"node","args":["s.js"]}}}`)
	for i := range files {
		_, _ = archive.CreateHeader(&zip.FileHeader{Name: strings.Repeat("d/", 130) + strconv.Itoa(i)})
	}
	_ = archive.Close()
	return data.String()
}

// The worst bodies are sent by several tenants at once, and the process's peak is read from the kernel.
func TestParsingStaysWithinAGigabyte(t *testing.T) {
	running := harness.Start(t)
	var tenants []*instance.Tenant
	for i := range 3 {
		tenants = append(tenants, harness.Tenant(t, running, fmt.Sprint("tenant", i)))
	}
	const dryRun, many = "POST /imports?dry_run=true", 1 << 20
	repeat := strings.Repeat
	files := func(name, members string) string {
		return `{"name":"` + name + `","source":{"type":"files","runtime":"binary","command":["./s"],` + members + `}}`
	}
	for _, c := range []struct {
		name, route    string
		body           func() string
		copies, status int
	}{
		{"YAML past the limit", dryRun, func() string { return "x: [" + repeat("a,", 7*many) + "a]" }, 3, 422},
		{"YAML of 1 MiB", dryRun, func() string { return "x: [" + repeat("a,", many/2-10) + "a]" }, 8, 422},
		{"YAML at the limit", dryRun, func() string { return "url: https://a.test\nx: {" + repeat("a,", 249_000) + "a}" }, 4, 200},
		{"YAML merges", dryRun, func() string { return "url: https://a.test\nx:\n" + repeat(" <<: {a: b}\n", 80_000) }, 1, 200},
		{"aliases in each fence", dryRun, func() string {
			return repeat("```\na: &a ["+repeat("x,", 600)+"]\nb: ["+repeat("*a,", 600)+"]\n```\n", 1000)
		}, 3, 422},
		{"JSON past the limit", dryRun, func() string { return "[" + repeat(repeat("[", 90)+repeat("]", 90)+",", 80_000) + "0]" }, 3, 422},
		{"JSON at the limit", dryRun, func() string {
			return `{"mcpServers":{"a":{"url":"https://a.test"}},"x":[` + repeat("0,", 499_000) + "0]}"
		}, 4, 200},
		{"open comments", dryRun, func() string { return "{" + repeat("/* ,", 3*many) }, 1, 422},
		{"words", dryRun, func() string { return repeat("a ", 7*many) }, 3, 422},
		{"lines", dryRun, func() string { return repeat("\n", 15*many) }, 3, 422},
		{"one long value", dryRun, func() string { return "npx a " + repeat("a", 15*many) }, 1, 200},
		{"a deep bundle", dryRun, func() string { return deepBundle(99_000) }, 2, 200},
		{"empty mounts", "POST /servers", func() string { return `{"mounts":[` + repeat("{},", 30*many) + "{}]}" }, 2, 413},
		{"empty rules", "PUT /policy", func() string { return `{"rules":[` + repeat("{},", many/3-10) + "{}]}" }, 60, 413},
		{"many names", "POST /servers", func() string {
			return `{"mounts":[` + repeat(`{"files":{`+numbered(10_000, `"%x":"",`)+`"s":""}},`, 10) + "{}]}"
		}, 60, 422},
		{"the most files", "POST /servers", func() string {
			return files("binary", `"files_base64":{"s":"`+base64.StdEncoding.EncodeToString(make([]byte, 64*many))+`"}`)
		}, 3, 202},
		{"edits of them", "PATCH /servers/binary", func() string { return `{"source":{"files":{"more":""}}}` }, 2, 200},
		{"reads of them", "GET /servers/binary", func() string { return "" }, 2, 200},
		{"text that would be escaped", "POST /servers", func() string {
			return files("text", `"files":{`+numbered(9000, `"`+repeat("d/", 500)+`%d":"",`)+`"s":"`+repeat("<", 64*many)+`"}`)
		}, 1, 202},
	} {
		method, path, _ := strings.Cut(c.route, " ")
		body, began := c.body(), time.Now()
		var all sync.WaitGroup
		for i := range c.copies {
			all.Go(func() {
				by := tenants[i%len(tenants)]
				request, _ := http.NewRequestWithContext(harness.Context(t), method, by.URL+"/api/v1"+path, strings.NewReader(body))
				reply, err := instance.HTTPClient(by.Key).Do(request)
				if err != nil {
					t.Errorf("%s: %v", c.name, err)
					return
				}
				start, _ := io.ReadAll(io.LimitReader(reply.Body, 300))
				_, err = io.Copy(io.Discard, reply.Body)
				if err = cmp.Or(err, reply.Body.Close()); err != nil || reply.StatusCode != c.status {
					t.Errorf("%s: status %d, want %d: %s: %v", c.name, reply.StatusCode, c.status, start, err)
				}
			})
		}
		all.Wait()
		status, err := os.ReadFile(fmt.Sprint("/proc/", running.Role(instance.Front), "/status"))
		if err != nil {
			t.Fatal(err)
		}
		peak, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
		t.Logf("%s, %d at once: %v, and a peak of %d MB so far", c.name, c.copies, time.Since(began).Round(time.Millisecond), peak*1024/1_000_000)
		if peak*1024 > 1e9 {
			t.Fatalf("after %s, Bulkhead has taken %d MB", c.name, peak*1024/1_000_000)
		}
	}
}
