package spec

import (
	"encoding/base64"
	"maps"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"bulkhead/catalog/bundle"
	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/secrets"
	"bulkhead/servers/install"
)

// sourceFields are the fields that each type of source has, beside "type".
var sourceFields = map[string][]string{
	SourceNPM:       {"package", "version", "bin"},
	SourcePyPI:      {"package", "version", "bin", "python"},
	SourceGo:        {"package", "version"},
	SourceCargo:     {"package", "version", "bin", "features"},
	SourceFiles:     {"runtime", "files", "files_base64", "command"},
	SourceGit:       {"url", "ref", "dir", "runtime", "command", "login"},
	SourceRemote:    {"url", "headers"},
	SourceSnapshot:  {"snapshot", "command"},
	SourceOCI:       {"image", "command", "login"},
	SourceWasm:      {"module_base64", "image", "login"},
	SourcePublished: {"name", "version"},
	SourceMCPB:      {"url", "sha256", "bundle_base64", "config"},
}

var sha256Text = regexp.MustCompile(`^([0-9a-fA-F]{64})?$`)

// checkFields refuses what belongs to another type of source.
func (s Source) checkFields() error {
	for field, value := range reflect.ValueOf(s).Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != "type" && value.Len() > 0 && !slices.Contains(sourceFields[s.Type], name) {
			return fault.BadField("source", "%s doesn't belong to a source of type %q, which has only: %s.", name, s.Type, strings.Join(sourceFields[s.Type], ", "))
		}
	}
	return nil
}

// HasFiles reports whether the source's content is stored with it, and so may be large.
func (s Source) HasFiles() bool {
	return s.Type == SourceFiles || s.Type == SourceMCPB && s.URL == "" || s.Type == SourceWasm && s.Image == ""
}

// sameOrigin reports whether two sources differ only in how they are started, and so share a lock.
func (s Source) sameOrigin(other Source) bool {
	return s.Type == other.Type && s.Package == other.Package && s.Version == other.Version && s.Python == other.Python &&
		s.Ref == other.Ref && s.Dir == other.Dir && s.Runtime == other.Runtime &&
		s.Image == other.Image && s.URL == other.URL && s.SHA256 == other.SHA256 && s.BundleBase64 == other.BundleBase64 && s.ModuleBase64 == other.ModuleBase64
}

func (s Source) validateImage() error {
	if len(s.Image) > maxPathBytes || !install.CheckImage(s.Image) {
		return fault.BadField("source.image", "source.image must name an image, such as registry.example.com/team/server:1.2, with or without @sha256:….")
	}
	if s.Login != "" {
		if err := secrets.CheckName("source.login", s.Login); err != nil {
			return err
		}
	}
	return checkList("source.command", s.Command)
}

func (s Source) validateBundle() error {
	address, err := url.Parse(s.URL)
	switch {
	case (s.URL == "") == (s.BundleBase64 == ""):
		return fault.BadField("source.url", "A bundle needs either source.url or its content in source.bundle_base64.")
	case s.URL != "" && (err != nil || len(s.URL) > maxURLBytes || !plaintext.IsText(s.URL) || address.Hostname() == "" || address.Scheme != "https" || address.User != nil):
		return fault.BadField("source.url", "source.url must be the https URL of a bundle, with no password, in at most %d KiB.", maxURLBytes>>10)
	case !sha256Text.MatchString(s.SHA256):
		return fault.BadField("source.sha256", "source.sha256 must be 64 hexadecimal digits.")
	}
	if err := checkList("source.config", slices.AppendSeq(s.configValues(), maps.Keys(s.Config))); err != nil || s.URL != "" {
		return err
	}
	data, err := base64.StdEncoding.DecodeString(s.BundleBase64)
	if err != nil || len(data) > bundle.MaxUploadBytes {
		return fault.BadField("source.bundle_base64", "source.bundle_base64 must be at most %d MiB, in standard base64. A larger bundle can come from a URL.", bundle.MaxUploadBytes>>20)
	}
	opened, err := bundle.Open(data)
	if err == nil {
		_, err = opened.Manifest.Launch(s.Config)
	}
	if err != nil {
		return fault.BadField("source.bundle_base64", "The bundle %v.", err)
	}
	return nil
}

func (s Source) configValues() []string { return slices.Collect(maps.Values(s.Config)) }

// SourceSnapshot is the files of a snapshot that was taken with the sandbox API.
const SourceSnapshot = "snapshot"

func (s Source) validateSnapshot() error {
	if s.Snapshot == "" || len(s.Snapshot) > 64 || !plaintext.IsText(s.Snapshot) {
		return fault.BadField("source.snapshot", "source.snapshot must be a snapshot's ID.")
	}
	if len(s.Command) == 0 || s.Command[0] == "" {
		return fault.BadField("source.command", `source.command must start the server, such as ["python3", "server.py"].`)
	}
	return checkList("source.command", s.Command)
}

// PackageName is the package as its registry knows it, without extras.
func (s Source) PackageName() string {
	if s.Type == SourcePyPI {
		return install.ProjectName(s.Package)
	}
	return s.Package
}
