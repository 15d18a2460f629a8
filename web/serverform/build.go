package serverform

import (
	"strings"

	"bulkhead/servers/spec"
	"bulkhead/web/forms"
)

// buildValues fills in the inputs of a git source and of the build.
func buildValues(def spec.Definition) map[string]string {
	source := def.Source
	if source.Type != spec.SourceGit {
		source = spec.Source{}
	}
	return map[string]string{
		"git.url": source.URL, "git.ref": source.Ref, "git.dir": source.Dir, "git.login": source.Login, "git.runtime": string(source.Runtime), "git.command": forms.JoinWords(source.Command),
		"build.apt": strings.Join(def.Build.Apt, " "), "build.run": forms.FormatList(def.Build.Run), "build.env": forms.FormatPairs(def.Build.Env), "build.registries": formatRegistries(def.Build.Registries),
	}
}

// Text returns an input without the spaces around it.
func (sent Submission) Text(name string) string { return strings.TrimSpace(sent.Values.Get(name)) }

func (sent Submission) gitSource() (source spec.Source, err error) {
	source = spec.Source{
		Type: spec.SourceGit, URL: sent.Text("git.url"), Ref: sent.Text("git.ref"), Dir: sent.Text("git.dir"),
		Login: sent.Text("git.login"), Runtime: spec.Runtime(sent.Text("git.runtime")),
	}
	source.Command, err = forms.SplitWords("git.command", sent.Text("git.command"))
	return source, err
}

// build is empty for a source whose page hides its inputs.
func (sent Submission) build(sourceType string) (build spec.Build, err error) {
	if sourceType == spec.SourceOCI || sourceType == spec.SourceWasm || sourceType == spec.SourceRemote || sourceType == spec.SourceSnapshot || sourceType == spec.SourcePublished {
		return build, nil
	}
	build.Apt = strings.Fields(strings.ReplaceAll(sent.Text("build.apt"), ",", " "))
	build.Run, build.Registries = forms.ParseList(sent.Values.Get("build.run")), parseRegistries(sent.Values.Get("build.registries"))
	build.Env, err = sent.pairs("build.env")
	return build, err
}
