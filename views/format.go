package views

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"bulkhead/internal/plaintext"
	"bulkhead/servers"
	"bulkhead/servers/spec"
)

const maxSchemaBytes = 16 << 10

var count = plaintext.Count

func relative(t, now time.Time) string {
	const day = 24 * time.Hour
	gap, format := now.Sub(t), "%s ago"
	if gap < 0 {
		gap, format = -gap, "in %s"
	}
	switch {
	case gap < time.Minute && t.After(now):
		return "in under a minute"
	case gap < time.Minute:
		return "just now"
	case gap < time.Hour:
		return fmt.Sprintf(format, count(int(gap/time.Minute), "minute"))
	case gap < day:
		return fmt.Sprintf(format, count(int(gap/time.Hour), "hour"))
	case gap < 100*day:
		return fmt.Sprintf(format, count(int(gap.Round(day)/day), "day"))
	}
	return t.UTC().Format("2 Jan 2006")
}

func duration(d time.Duration) string {
	switch {
	case d == 0:
		return "–"
	case d < 10*time.Millisecond:
		return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	}
	return d.Round(100 * time.Millisecond).String()
}

func size(bytes int) string {
	switch {
	case bytes < 1<<10:
		return count(bytes, "byte")
	case bytes < 1<<20:
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}

var sourceTypes = map[string]string{
	spec.SourceNPM: "npm", spec.SourcePyPI: "PyPI", spec.SourceGo: "Go", spec.SourceCargo: "Cargo", spec.SourceOCI: "Image", spec.SourceMCPB: "Bundle",
	spec.SourceWasm: "Wasm", spec.SourceGit: "Git", spec.SourceFiles: "Files", spec.SourceRemote: "Remote", spec.SourceSnapshot: "Snapshot", spec.SourcePublished: "Published",
}

// sourceName is the package and its version, the command that runs the files, or the URL.
func sourceName(s servers.Server) string {
	switch s.Source.Type {
	case spec.SourcePublished:
		if s.PublishedVersion == 0 {
			return s.Source.Name
		}
		return fmt.Sprintf("%s, %s version %d", s.Source.Name, map[bool]string{true: "held at", false: "the operator's"}[s.Source.Held() != 0], s.PublishedVersion)
	case spec.SourceSnapshot:
		return s.Source.Snapshot
	case spec.SourceRemote:
		return plaintext.Head(s.Source.URL, 80)
	case spec.SourceGit:
		return strings.TrimSpace(fmt.Sprintf("%s %.12s", clip(s.Source.URL, 80), cmp.Or(s.ResolvedVersion, s.Source.Ref)))
	case spec.SourceOCI:
		return clip(s.Source.Image, 80)
	case spec.SourceWasm:
		return cmp.Or(clip(s.Source.Image, 80), strings.TrimSpace(fmt.Sprintf("uploaded %.19s", s.ResolvedVersion)))
	case spec.SourceMCPB:
		return strings.TrimSpace(cmp.Or(clip(s.Source.URL, 80), "uploaded") + " " + s.ResolvedVersion)
	case spec.SourceFiles:
		return plaintext.Head(strings.Join(s.Source.Command, " "), 80)
	}
	if version := cmp.Or(s.ResolvedVersion, s.Source.Version); version != "" {
		return s.Source.Package + "@" + version
	}
	return s.Source.Package
}

func capital(word string) string {
	if word == "" {
		return ""
	}
	return strings.ToUpper(word[:1]) + word[1:]
}

// schema lays out a tool's schema. Indenting multiplies the size of deeply
// nested JSON, so a large schema stays on one line.
func schema(raw json.RawMessage) string {
	text := jsontext.Value(raw).Clone()
	if len(text) <= maxSchemaBytes/2 {
		_ = text.Format(jsontext.WithIndent("  ")) // It leaves what it can't read as it is.
	}
	return clip(string(text), maxSchemaBytes)
}

func clip(text string, limit int) string {
	if len(text) > limit {
		return plaintext.Head(text, limit) + "…"
	}
	return plaintext.Clean(text)
}

// browserName shortens a User-Agent. Order matters: each one names its ancestors.
func browserName(agent string) string {
	first := func(pairs ...string) string {
		for i := 0; i < len(pairs); i += 2 {
			if strings.Contains(agent, pairs[i]) {
				return pairs[i+1]
			}
		}
		return ""
	}
	browser := first("Edg/", "Edge", "Firefox/", "Firefox", "Chrome/", "Chrome", "Safari/", "Safari")
	system := first("Android", "Android", "iPhone", "iOS", "iPad", "iPadOS", "Windows", "Windows", "Mac OS", "macOS", "Linux", "Linux")
	if browser == "" || system == "" {
		return cmp.Or(browser, clip(agent, 60), "Unknown browser")
	}
	return browser + " on " + system
}
