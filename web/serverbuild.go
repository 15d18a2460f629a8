package web

import (
	"strconv"
	"strings"

	"bulkhead/catalog"
	"bulkhead/internal/fault"
)

// buildValues fills in the inputs of a git source and of the build.
func buildValues(def catalog.Definition) map[string]string {
	source := def.Source
	if source.Type != catalog.SourceGit {
		source = catalog.Source{}
	}
	var commands, registries []string
	for _, command := range def.Build.Run {
		if !printable(command) || command != strings.TrimSpace(command) || isQuoted(command) {
			command = strconv.Quote(command)
		}
		commands = append(commands, command)
	}
	for _, r := range def.Build.Registries {
		words := []string{r.Type, r.URL}
		for _, option := range [][2]string{{"scope=", r.Scope}, {"secret=", r.Secret}, {"user=", r.User}} {
			if option[1] != "" {
				words = append(words, option[0]+option[1])
			}
		}
		if r.Only {
			words = append(words, "only")
		}
		registries = append(registries, joinWords(words))
	}
	return map[string]string{
		"git.url": source.URL, "git.ref": source.Ref, "git.dir": source.Dir, "git.login": source.Login, "git.runtime": string(source.Runtime), "git.command": joinWords(source.Command),
		"build.apt": strings.Join(def.Build.Apt, " "), "build.run": strings.Join(commands, "\n"), "build.env": formatEnv(def.Build.Env), "build.registries": strings.Join(registries, "\n"),
	}
}

func isQuoted(line string) bool {
	_, err := strconv.Unquote(line)
	return err == nil && line[0] == '"'
}

func (sent submission) text(name string) string { return strings.TrimSpace(sent.values.Get(name)) }

func (sent submission) gitSource() (source catalog.Source, err error) {
	source = catalog.Source{
		Type: catalog.SourceGit, URL: sent.text("git.url"), Ref: sent.text("git.ref"), Dir: sent.text("git.dir"),
		Login: sent.text("git.login"), Runtime: catalog.Runtime(sent.text("git.runtime")),
	}
	source.Command, err = splitWords("git.command", sent.text("git.command"))
	return source, err
}

// build is empty for a source whose page hides its inputs.
func (sent submission) build(sourceType string) (build catalog.Build, err error) {
	if sourceType == catalog.SourceOCI || sourceType == catalog.SourceRemote || sourceType == catalog.SourceSnapshot {
		return build, nil
	}
	build.Apt = strings.Fields(strings.ReplaceAll(sent.text("build.apt"), ",", " "))
	for line := range strings.Lines(sent.text("build.run")) {
		if line = strings.TrimSpace(line); isQuoted(line) {
			line, _ = strconv.Unquote(line)
		}
		if line != "" {
			build.Run = append(build.Run, line)
		}
	}
	if build.Env, err = parseEnv(sent.text("build.env")); err != nil {
		return build, fault.BadField("build.env", "%s", fault.From(err).Message)
	}
	build.Registries, err = parseRegistries(sent.text("build.registries"))
	return build, err
}

func parseRegistries(text string) (registries []catalog.Registry, err error) {
	for i, line := range strings.Split(text, "\n") {
		words, err := splitWords("build.registries", line)
		if err != nil {
			return nil, err
		}
		if len(words) == 0 {
			continue
		}
		misread := fault.BadField("build.registries", "Line %d must be npm or pypi, a URL, and then any of scope=@NAME, secret=NAME, user=NAME and only.", i+1)
		if len(words) < 2 {
			return nil, misread
		}
		r := catalog.Registry{Type: words[0], URL: words[1]}
		options := map[string]*string{"scope": &r.Scope, "secret": &r.Secret, "user": &r.User}
		for _, word := range words[2:] {
			if name, value, _ := strings.Cut(word, "="); options[name] != nil && *options[name] == "" {
				*options[name] = value
			} else if r.Only = word == "only"; !r.Only {
				return nil, misread
			}
		}
		registries = append(registries, r)
	}
	return registries, nil
}
