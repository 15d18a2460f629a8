package layout

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	repository = os.DirFS("../..")
	code       = regexp.MustCompile("(?s)```.*?```")
	link       = regexp.MustCompile(`\]\(([^)#\s]*)#?([^)\s]*)\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInSlug  = regexp.MustCompile(`[^\w\- ]`)
)

func read(t *testing.T, name string) string {
	text, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Error(err)
	}
	return string(text)
}

func anchors(page string) (all []string) {
	for _, match := range heading.FindAllStringSubmatch(code.ReplaceAllString(page, ""), -1) {
		all = append(all, strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return all
}

func TestEveryLinkLeadsSomewhereAndEveryPageIsInTheIndex(t *testing.T) {
	const index = "docs/README.md"
	pages, _ := fs.Glob(repository, "docs/*/*.md")
	others, _ := fs.Glob(repository, "*.md")
	unlisted := slices.Clone(pages)
	for _, page := range slices.Concat(pages, others, []string{index}) {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(read(t, page), ""), -1) {
			target, anchor := path.Join(path.Dir(page), match[1]), match[2]
			if match[1] == "" {
				target = page
			}
			if strings.Contains(match[1], ":") {
				continue
			} else if _, err := fs.Stat(repository, target); err != nil || anchor != "" && !slices.Contains(anchors(read(t, target)), anchor) {
				t.Errorf("%s links to %s#%s, which is not there", page, target, anchor)
			}
			unlisted = slices.DeleteFunc(unlisted, func(p string) bool { return page == index && p == target })
		}
	}
	if len(pages) == 0 || len(unlisted) > 0 {
		t.Errorf("of %d pages, the index lacks %q", len(pages), unlisted)
	}
}

func TestTroubleshootingQuotesErrorsThatExist(t *testing.T) {
	var source strings.Builder
	for _, folder := range []string{"cluster", "cmd", "gateway", "internal", "policy", "runtime", "sandboxes", "servers", "tenants"} {
		err := fs.WalkDir(repository, folder, func(name string, _ fs.DirEntry, err error) error {
			if strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go") {
				source.WriteString(read(t, name))
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	rows := regexp.MustCompile("(?m)^\\| `(.*?)` \\|").FindAllStringSubmatch(read(t, "docs/operate/troubleshooting.md"), -1)
	if len(rows) == 0 {
		t.Error("the page quotes no error")
	}
	for _, row := range rows {
		for quoted := range strings.SplitSeq(row[1], "`, `") {
			if !strings.Contains(source.String(), quoted) {
				t.Errorf("no error says %q", quoted)
			}
		}
	}
}
