package importer

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"bulkhead/catalog/draft"
	"bulkhead/internal/plaintext"
	"bulkhead/runtime/sandbox"
	"bulkhead/servers/spec"
)

const (
	maxFields     = 256
	maxSteps      = 4096
	maxWarnings   = 50
	maxValueBytes = 64 << 10
)

// builder makes one server's draft.
type builder struct {
	Server
	// outer are the variables of the command that is being read, which a container
	// gets only on request.
	outer []variable
	// declared returns what the file says elsewhere about a placeholder.
	declared func(name string) (draft.Field, bool)
	headers  map[string]string
	// places has the path in the sandbox of each local folder that is attached.
	places map[string]string
	// named has each field's index, by the name that its secret would have.
	named   map[string]int
	project *project
	// installed is the program that is run after an install command, and afterInstall its arguments.
	installed    string
	afterInstall []string
	wrappers     int
	steps        int
}

// exhausted counts a step, and reports whether the entry has taken too many. Some steps
// look at all that came before.
func (b *builder) exhausted() bool {
	b.steps++
	return b.steps > maxSteps
}

type variable struct{ name, value string }

func newBuilder() *builder {
	b := &builder{declared: func(string) (draft.Field, bool) { return draft.Field{}, false }, headers: map[string]string{}, places: map[string]string{}, named: map[string]int{}}
	b.Definition, b.Fields = spec.NewDefinition(), []draft.Field{}
	return b
}

func (b *builder) describe(title, description string) {
	b.Title, b.Description = plaintext.Head(title, 100), plaintext.Head(description, 500)
}

func (b *builder) warn(format string, args ...any) {
	warning := fmt.Sprintf(format, args...)
	if len(b.Warnings) == maxWarnings {
		warning = "It has more warnings than can be shown. Take what these name out of the file, and import it again."
	}
	if len(b.Warnings) <= maxWarnings && !slices.Contains(b.Warnings, warning) {
		b.Warnings = append(b.Warnings, warning)
	}
}

func (b *builder) uploaded(archive []byte) {
	b.Definition.Source = spec.Source{Type: spec.SourceMCPB, BundleBase64: base64.StdEncoding.EncodeToString(archive), Config: map[string]string{}}
}

var notInField = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)

// field returns the field of f's name, which it adds if need be. One that holds a value is always new.
func (b *builder) field(f draft.Field) *draft.Field {
	base := cmp.Or(strings.Trim(notInField.ReplaceAllString(plaintext.Head(f.Name, 60), "_"), "_.-"), "value")
	f.Name, f.Description = base, plaintext.Head(f.Description, 500)
	for n := 2; len(b.Fields) == 0 || len(b.Fields) <= maxFields && !b.exhausted(); n++ {
		// Names that differ only in case would be one secret.
		key := draft.SecretName("", f.Name)
		i, taken := b.named[key]
		if !taken {
			b.named[key], b.Fields = len(b.Fields), append(b.Fields, f)
			break
		}
		if !f.Found && b.Fields[i].Name == f.Name {
			return &b.Fields[i]
		}
		f.Name = fmt.Sprintf("%s_%d", base, n)
	}
	return &b.Fields[len(b.Fields)-1]
}

// secretWith returns the marker of a new secret that has a value from the file.
func (b *builder) secretWith(name, value string) string {
	return draft.Marker(b.field(draft.Field{Name: name, Required: true}.WithSecret(value)).Name)
}

// placeholder matches the ways in which files leave a value to be filled in.
var placeholder = withHints("$ { % < * xxx ... your _here changeme replace", `\$\{[^{}]+\}|\{\{[^{}]+\}\}|\{(?:env:\w+|file:[^{}]+|[A-Za-z_][\w.-]{0,60})\}|\[(?:YOUR|your)[\w -]{1,60}\]|%[A-Z][A-Z0-9_]{2,}%|\B\$(?:env:)?[A-Z][A-Z0-9_]{2,}\b|<[A-Za-z][\w .-]{1,60}>|`+
	`\b(?:YOUR|your|Your)[_-][\w-]+|\b[A-Z_]+_HERE\b|^(?:\w{2,5}[_-])?(?:[xX*]{3,}|\.\.\.|…)$|^(?i:changeme|replace[_-]?me)$`)

// editorPlaces are variables for folders of the person's computer.
var editorPlaces = strings.Fields("workspaceFolder workspaceRoot userHome cwd HOME PWD USERPROFILE APPDATA CLAUDE_PROJECT_DIR CLAUDE_PLUGIN_ROOT DESKTOP DOCUMENTS DOWNLOADS")

// placeholderSite says what is known of a placeholder from where it stands.
type placeholderSite struct {
	// name is that of its variable, flag or header.
	name     string
	optional bool
}

// markPlaceholders puts a field's marker in place of each placeholder.
func (b *builder) markPlaceholders(text string, where placeholderSite) string {
	if len(text) > maxValueBytes {
		return text // It is refused anyway.
	}
	return placeholder.ReplaceAllStringFunc(text, func(match string) string {
		if b.exhausted() {
			return match
		}
		name, fallback, hasFallback := strings.Cut(strings.Trim(match, "${}%<>[] "), ":-")
		name, _, _ = strings.Cut(name, "|") // Docker's filters.
		for _, prefix := range []string{"input:", "env:", "localEnv:", "user_config."} {
			name = strings.TrimPrefix(name, prefix)
		}
		if slices.Contains(editorPlaces, name) {
			b.warnOfPath(match)
			return sandbox.ServerHome
		}
		field, declared := b.declared(name)
		// <YOUR_KEY> and its like are examples, whose text names nothing.
		if example := !strings.ContainsAny(match[:1], "${%") || strings.HasPrefix(name, "file:"); example {
			name = cmp.Or(where.name, name)
		}
		if field.Name = name; !declared {
			field.Default, field.Required = fallback, !hasFallback && !where.optional
		}
		if !declared && match == "{"+name+"}" {
			field.Description = "The file has " + match + " here. If the server expects that very text, enter it."
		}
		own := b.field(field)
		if own.Secret = own.Secret || (namesSecret(own.Name) || namesSecret(where.name)) && !notSecret.MatchString(own.Default) || looksSecret(own.Default); own.Secret && own.Default != "" {
			value := own.Default
			if own.Default = ""; !placeholder.MatchString(value) {
				*own = own.WithSecret(value)
			}
		}
		return draft.Marker(own.Name)
	})
}

var (
	absolutePath = regexp.MustCompile(`^(?:/|[A-Za-z]:[\\/]|\\\\)`)
	localPath    = regexp.MustCompile(`^(?:/[^/]|~|\.{1,2}(?:[\\/]|$)|[A-Za-z]:[\\/]|\\\\|file:)`)
	// ownPlaces exist in a sandbox, or are the paths of URLs.
	ownPlaces = regexp.MustCompile(`^/(?:tmp|data|home/server|mcp|sse)(?:/|$)`)
	loopback  = withHints("localhost 127. [::1] 0.0.0.0 docker.internal", `(?i)(?:^|//|@)(?:localhost|127\.\d+\.\d+\.\d+|\[::1\]|0\.0\.0\.0|host\.docker\.internal)(?:[:/]|$)`)
)

func (b *builder) warnOfPath(path string) {
	b.Local = true
	b.warn("%.100s is a path on your computer, which a sandbox can't see. Under Settings, attach its files or give the server a data folder.", path)
}

// checkPlace warns of an address that means something only on the person's computer.
func (b *builder) checkPlace(value string) {
	if loopback.MatchString(value) && value != "0.0.0.0" {
		b.Local = true
		b.warn("It is pointed at localhost, which here is its own sandbox. Give it an address that Bulkhead's host can reach, and allow that under Network.")
	}
}

func (b *builder) inheritVariables() {
	for _, v := range b.outer {
		// These describe the person's computer, and would break the sandbox's own.
		if !slices.Contains([]string{"PATH", "HOME", "APPDATA", "SYSTEMROOT", "USERPROFILE", "NODE_PATH"}, strings.ToUpper(v.name)) {
			b.env(v.name, v.value, placeholderSite{})
		} else {
			b.warn("Its variable %s describes your computer, so the sandbox keeps its own.", v.name)
		}
	}
}

func (b *builder) env(name, value string, where placeholderSite) {
	if where.name = name; b.exhausted() {
		return
	}
	if b.checkPlace(value); IsCredential(name, value) {
		b.secretEnv(name, draft.Field{Name: name, Required: true}.WithSecret(value))
		return
	}
	value = b.attachPath(name, value)
	if value == "" && namesSecret(name) {
		value, where.optional = draft.Marker(name), true
	}
	value = b.markPlaceholders(value, where)
	for marked := range draft.MarkedIn(value) {
		i, known := b.named[draft.SecretName("", marked)]
		if !known {
			continue
		}
		field := b.Fields[i]
		switch marker := draft.Marker(field.Name); {
		case !field.Secret:
			continue
		case value != marker: // A secret fills a whole variable.
			field = draft.Field{Name: name, Required: field.Required, Description: "The whole value, in the form " + value}
		case field.Found:
			b.bind(spec.Binding{Secret: field.Name, Env: name})
			return
		}
		b.secretEnv(name, field)
		return
	}
	b.Definition.Env[name] = value
}

func (b *builder) secretEnv(variable string, field draft.Field) {
	if b.exhausted() {
		return
	}
	own := b.field(field)
	own.Secret = true
	b.bind(spec.Binding{Secret: own.Name, Env: variable})
}

// bind replaces whatever the variable was set to before.
func (b *builder) bind(binding spec.Binding) {
	delete(b.Definition.Env, binding.Env)
	b.Definition.Secrets = append(slices.DeleteFunc(b.Definition.Secrets, func(old spec.Binding) bool { return old.Env == binding.Env }), binding)
}

var namedArgument = regexp.MustCompile(`^(-{0,2}[A-Za-z][\w.-]{0,60})=`)

func (b *builder) arguments(args []string) {
	for i, arg := range args {
		if b.exhausted() {
			return
		}
		var name, prefix string
		if i > 0 && strings.HasPrefix(args[i-1], "-") && !strings.Contains(args[i-1], "=") && !strings.HasPrefix(arg, "--") {
			name = args[i-1]
		}
		// A password, or text in base64, may start as a name does.
		if match := namedArgument.FindStringSubmatch(arg); match != nil && !namesSecret(name) && strings.Trim(arg[len(match[0]):], "=") != "" {
			name, prefix = match[1], match[0]
		}
		value, name := arg[len(prefix):], strings.TrimLeft(name, "-")
		if b.checkPlace(value); IsCredential(name, value) {
			value = b.secretWith(cmp.Or(name, "argument"), value)
		} else {
			value = b.markPlaceholders(b.attachPath(name, value), placeholderSite{name: name})
		}
		b.Definition.Args = append(b.Definition.Args, prefix+value)
	}
}

// finish binds the secrets that stand in text, drops the fields that nothing uses, and
// checks that the draft can become a definition.
func (b *builder) finish() error {
	def := &b.Definition
	if len(b.Fields) > maxFields || b.exhausted() {
		return cannot("It has more arguments, variables or placeholders than a server may: %d of each.", maxFields)
	}
	inArguments, used := map[string]bool{}, map[string]bool{}
	for _, text := range slices.Concat(def.Args, []string{def.Source.URL}, slices.Collect(maps.Values(def.Source.Headers)), slices.Collect(maps.Values(def.Source.Config))) {
		for name := range draft.MarkedIn(text) {
			inArguments[name], used[name] = true, true
		}
	}
	for _, text := range slices.AppendSeq([]string{def.Source.Image}, maps.Values(def.Env)) {
		for name := range draft.MarkedIn(text) {
			used[name] = true
		}
	}
	for _, binding := range def.Secrets {
		used[binding.Secret] = true
	}
	trial := draft.Answers{Values: map[string]string{}}
	b.Fields = slices.DeleteFunc(b.Fields, func(f draft.Field) bool {
		if binding := (spec.Binding{Secret: f.Name, Arg: draft.Marker(f.Name)}); f.Secret && inArguments[f.Name] && !slices.Contains(def.Secrets, binding) {
			def.Secrets = append(def.Secrets, binding)
		}
		if used[f.Name] && f.Default == "" {
			trial.Values[f.Name] = "10"
		}
		return !used[f.Name]
	})
	if def.Source.Type == spec.SourceRemote && strings.HasPrefix(def.Source.URL, "${") {
		trial.Values[def.Source.URL[2:strings.Index(def.Source.URL, "}")]] = "https://example.com"
	}
	_, err := b.Fill(trial)
	return err
}

// notProgram matches the end of a Go package's path that doesn't tell it from others.
var notProgram = regexp.MustCompile(`(?:/(?:v\d+|cmd|server|mcp|mcp-server))+$`)

// nameOfSource names an entry that has no name.
func (b *builder) nameOfSource() string {
	source := b.Definition.Source
	if source.Type == spec.SourceFiles && b.project != nil {
		return plaintext.Head(cmp.Or(b.project.name, "server"), 200)
	}
	if source.Type == spec.SourceGit {
		return strings.TrimSuffix(path.Base(cmp.Or(source.Dir, source.URL)), ".git")
	}
	if source.Type == spec.SourceGo {
		return plaintext.Head(path.Base(notProgram.ReplaceAllString(source.Package, "")), 200)
	}
	if host, _, _ := strings.Cut(draft.TargetOf(source.URL), ":"); host != "" {
		labels := strings.Split(host, ".")
		return labels[max(0, len(labels)-2)]
	}
	image, _, _ := strings.Cut(source.Image[strings.LastIndex(source.Image, "/")+1:], ":")
	image, _, _ = strings.Cut(image, "@")
	return plaintext.Head(cmp.Or(source.PackageName(), image, "server"), 200)
}
