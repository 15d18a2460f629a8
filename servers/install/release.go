package install

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/Masterminds/semver/v3"

	"bulkhead/internal/plaintext"
)

const maxMaintainers = 500

// Release is what a registry says of a package now.
type Release struct {
	Latest string
	// Maintainers is empty where the registry names none.
	Maintainers []string
}

// Release asks the operator's registries about an npm or PyPI package.
func (in *Installer) Release(ctx context.Context, tenant, kind, name string) (release Release, err error) {
	configured, read := in.host.PyPI, in.index.pypiRelease
	if kind == "npm" {
		scope, _, _ := strings.Cut(name, "/")
		configured, read = cmp.Or(in.host.NPMScopes[scope], in.host.NPM), in.index.npmRelease
	}
	registry, err := in.registry(ctx, Job{Tenant: tenant}, kind, configured)
	if err != nil {
		return release, err
	}
	release, err = read(ctx, registry, name)
	for _, extra := range in.host.PyPIExtra {
		if kind != "npm" && errors.Is(err, errNotListed) {
			release, err = read(ctx, extra, name)
		}
	}
	for i, name := range release.Maintainers {
		release.Maintainers[i] = plaintext.Head(name, 100)
	}
	slices.Sort(release.Maintainers)
	release.Maintainers = slices.DeleteFunc(slices.Compact(release.Maintainers), func(name string) bool { return name == "" })
	return Release{plaintext.Head(release.Latest, 128), release.Maintainers[:min(len(release.Maintainers), maxMaintainers)]}, err
}

func (c *indexClient) npmRelease(ctx context.Context, registry *url.URL, name string) (release Release, err error) {
	// The short form of the page has no maintainers.
	body, _, err := c.page(ctx, registry.String()+url.PathEscape(name), "application/json", hostSet{})
	if err != nil {
		return release, err
	}
	var document struct {
		Tags        struct{ Latest string } `json:"dist-tags"`
		Maintainers []json.RawMessage
	}
	if json.Unmarshal(body, &document) != nil {
		return release, Failf("The answer of %s about %s is not an npm registry's.", registry.Host, name)
	}
	for _, entry := range document.Maintainers {
		var person struct{ Name string }
		if json.Unmarshal(entry, &person) != nil {
			_ = json.Unmarshal(entry, &person.Name) // Old packages have a string.
		}
		release.Maintainers = append(release.Maintainers, person.Name)
	}
	release.Latest = document.Tags.Latest
	return release, nil
}

// finalFile finds the version in the name of a file that is no pre-release.
var finalFile = regexp.MustCompile(`-(\d+(?:\.\d+)*(?:\.post\d+)?)(?:-[^/<>"#]+\.whl|\.tar\.gz|\.zip)\s*</a>`)

// pypiRelease reads the JSON API beside a simple index. A mirror without one gives no maintainers.
func (c *indexClient) pypiRelease(ctx context.Context, index *url.URL, name string) (release Release, err error) {
	var document struct {
		Info      struct{ Version string }
		Ownership struct{ Roles []struct{ User string } }
	}
	body, _, err := c.page(ctx, index.JoinPath("..", "pypi", name, "json").String(), "application/json", hostSet{})
	if err == nil && json.Unmarshal(body, &document) == nil && document.Info.Version != "" {
		for _, role := range document.Ownership.Roles {
			release.Maintainers = append(release.Maintainers, role.User)
		}
		release.Latest = document.Info.Version
		return release, nil
	}
	body, _, err = c.page(ctx, index.String()+name+"/", "text/html", hostSet{})
	for _, match := range finalFile.FindAllSubmatch(body, -1) {
		if version := string(match[1]); release.Latest == "" || IsNewer("pypi", version, release.Latest) {
			release.Latest = version
		}
	}
	return release, err
}

var pythonVersion = regexp.MustCompile(`^v?(?:(\d+)!)?(\d+(?:\.\d+)*)(?:(a|b|rc)(\d+))?(?:\.post(\d+))?(?:\.dev(\d+))?(?:\+.*)?$`)

// IsNewer reports whether version a of an npm or PyPI package comes after b. It is
// false if either can't be read.
func IsNewer(kind, a, b string) bool {
	if kind == "npm" {
		first, errA := semver.NewVersion(a)
		second, errB := semver.NewVersion(b)
		return errA == nil && errB == nil && first.GreaterThan(second)
	}
	first, second := pythonOrder(a), pythonOrder(b)
	return first != nil && second != nil && slices.Compare(first, second) > 0
}

// pythonOrder is a key that sorts a normalised version as PEP 440 does.
func pythonOrder(version string) []int {
	const last = 1 << 60
	parts := pythonVersion.FindStringSubmatch(version)
	if parts == nil {
		return nil
	}
	number := func(text string, otherwise int) int {
		if n, err := strconv.Atoi(text); err == nil {
			return n
		}
		return otherwise
	}
	key := []int{number(parts[1], 0)}
	for segment := range strings.SplitSeq(parts[2], ".") {
		key = append(key, number(segment, last))
	}
	for len(key) > 2 && key[len(key)-1] == 0 {
		key = key[:len(key)-1]
	}
	stage := map[string]int{"a": 1, "b": 2, "rc": 3, "": 4}[parts[3]]
	if parts[3] == "" && parts[5] == "" && parts[6] != "" {
		stage = 0
	}
	return append(key, -1, stage, number(parts[4], 0), number(parts[5], -1), number(parts[6], last))
}
