package bundle

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"bulkhead/runtime/sandbox"
)

// Manifest is what Bulkhead uses of manifest.json, in versions 0.1 to 0.4.
type Manifest struct {
	Name        string `json:"name"`
	Title       string `json:"display_name"`
	Version     string `json:"version"`
	Description string `json:"description"`
	Server      struct {
		Type       string `json:"type"`
		EntryPoint string `json:"entry_point"`
		Config     struct {
			Command
			Overrides map[string]Command `json:"platform_overrides"`
		} `json:"mcp_config"`
	} `json:"server"`
	Options       map[string]Option `json:"user_config"`
	Compatibility struct {
		Platforms []string `json:"platforms"`
	} `json:"compatibility"`
}

// Command is how a server starts.
type Command struct {
	Program string            `json:"command"`
	Args    []string          `json:"args"`
	Env     map[string]string `json:"env"`
}

// Option is something that the bundle asks its user for.
type Option struct {
	Type        string          `json:"type"`
	Title       string          `json:"title"`
	Description string          `json:"description"`
	Required    bool            `json:"required"`
	Sensitive   bool            `json:"sensitive"`
	Default     json.RawMessage `json:"default"`
}

// Defaults returns the default as text: one value, several, or none.
func (o Option) Defaults() (values []string) {
	var list []json.RawMessage
	if json.Unmarshal(o.Default, &list) != nil {
		list = []json.RawMessage{o.Default}
	}
	for _, raw := range list {
		text := string(raw)
		if _ = json.Unmarshal(raw, &text); text != "" && string(raw) != "null" { // Anything but a string stays as it is written.
			values = append(values, text)
		}
	}
	return values
}

// ParseManifest reads a manifest. An error completes "The bundle …".
func ParseManifest(text []byte) (m Manifest, err error) {
	text = bytes.TrimPrefix(text, []byte("\uFEFF"))
	err = json.Unmarshal(text, &m)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return m, fmt.Errorf("has a %s that is not JSON, at line %d", manifestName, 1+bytes.Count(text[:syntax.Offset], []byte("\n")))
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return m, fmt.Errorf("has a %s whose %.100s has the wrong type", manifestName, cmp.Or(wrong.Field, "content"))
	}
	return m, err
}

// Runnable returns why the server can't run in a sandbox, or nil.
func (m Manifest) Runnable() error {
	switch platforms := m.Compatibility.Platforms; {
	case len(platforms) > 0 && !slices.Contains(platforms, "linux"):
		return fmt.Errorf("is made for %.100s, and sandboxes run Linux", strings.Join(platforms, " and "))
	case m.Server.Type == "uv" || m.Command().Program == "uv":
		return errors.New("installs its dependencies with uv as it starts, which can't be locked. Add its package from PyPI instead")
	case m.Command().Program == "":
		return errors.New("has no server.mcp_config.command")
	}
	return nil
}

// Command returns the command for Linux, with its variables still in it.
func (m Manifest) Command() Command {
	command, linux := m.Server.Config.Command, m.Server.Config.Overrides["linux"]
	command.Program, command.Env = cmp.Or(linux.Program, command.Program), maps.Clone(command.Env)
	if linux.Args != nil {
		command.Args = linux.Args
	}
	if command.Env == nil {
		command.Env = map[string]string{}
	}
	maps.Copy(command.Env, linux.Env)
	return command
}

var variable = regexp.MustCompile(`\$\{user_config\.([^}]+)\}`)

// OptionsIn returns the names of the options that text uses.
func OptionsIn(text string) (names []string) {
	for _, match := range variable.FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	return names
}

// OptionMarker is how a manifest writes an option's value.
func OptionMarker(name string) string { return "${user_config." + name + "}" }

var places = strings.NewReplacer("${__dirname}", sandbox.ServerDir, "${pathSeparator}", "/", "${/}", "/",
	"${HOME}", sandbox.ServerHome, "${DESKTOP}", sandbox.ServerHome, "${DOCUMENTS}", sandbox.ServerHome, "${DOWNLOADS}", sandbox.ServerHome)

// maxCommandBytes stops a long value that is used many times from filling memory.
const maxCommandBytes = 1 << 20

// Launch returns the command with config, or else the defaults, in place of its options.
// An argument or a variable whose option has no value is left out: a secret may be
// bound to that variable. Only an argument can lack a required one.
func (m Manifest) Launch(config map[string]string) (Command, error) {
	if err := m.Runnable(); err != nil {
		return Command{}, err
	}
	for _, name := range slices.Sorted(maps.Keys(config)) {
		if _, known := m.Options[name]; !known {
			return Command{}, fmt.Errorf("has no option %.100q for source.config", name)
		}
	}
	known, room := map[string][]string{}, maxCommandBytes
	for name, option := range m.Options {
		if known[name] = option.Defaults(); config[name] != "" {
			known[name] = []string{config[name]}
		}
	}
	// fill returns the values of an argument, or the name of the option that it lacks.
	fill := func(text string) (values []string, lacking string) {
		for _, name := range OptionsIn(text) {
			if len(known[name]) == 0 {
				return nil, name
			}
			if room -= len(strings.Join(known[name], ",")); room < 0 {
				return nil, ""
			}
			if text == OptionMarker(name) {
				values = slices.Clone(known[name])
			}
		}
		if values == nil {
			values = []string{variable.ReplaceAllStringFunc(text, func(marker string) string { return strings.Join(known[OptionsIn(marker)[0]], ",") })}
		}
		for i := range values {
			values[i] = places.Replace(values[i])
		}
		return values, ""
	}
	written := m.Command()
	command := Command{Program: places.Replace(written.Program), Env: map[string]string{}}
	for i, arg := range written.Args {
		values, lacking := fill(arg)
		if lacking != "" && m.Options[lacking].Required {
			return Command{}, fmt.Errorf("needs a value for %.100q in source.config", lacking)
		}
		// A flag goes with its value.
		if last := len(command.Args) - 1; lacking != "" && last >= 0 && arg[0] != '-' && command.Args[last] == written.Args[i-1] && strings.HasPrefix(command.Args[last], "-") && !strings.Contains(command.Args[last], "=") {
			command.Args = command.Args[:last]
		}
		command.Args = append(command.Args, values...)
	}
	for name, text := range written.Env {
		if values, lacking := fill(text); lacking == "" {
			command.Env[name] = strings.Join(values, ",")
		}
	}
	if room < 0 {
		return Command{}, fmt.Errorf("has a command of more than %d KiB", maxCommandBytes>>10)
	}
	return command, nil
}
