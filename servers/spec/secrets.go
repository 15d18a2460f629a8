package spec

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/runtime/sandbox"
	"bulkhead/secrets"
)

const (
	maxBindings  = 64
	maxArgMarker = 256
)

// secretFolders are where a secret's file may go.
var secretFolders = []string{sandbox.ServerDir, sandbox.ServerHome, "/tmp", "/run/secrets"}

// Binding gives a server one of its tenant's secrets: the placeholder of a brokered
// one, or the value of an exposed one.
type Binding struct {
	Secret string `json:"secret"`
	// Env is the variable that gets it, or with File the file's path.
	Env string `json:"env,omitempty"`
	// Arg is the text that it replaces in the arguments, or in a remote server's
	// URL and headers.
	Arg  string `json:"arg,omitempty"`
	File string `json:"file,omitempty"`
	// Optional lets the server start without it.
	Optional bool `json:"optional,omitempty"`
}

func (d Definition) validateSecrets() error {
	if len(d.Secrets) > maxBindings {
		return fault.BadField("secrets", "A server may have at most %d secrets.", maxBindings)
	}
	arguments := slices.Concat(d.Source.Command[min(1, len(d.Source.Command)):], d.Args, d.Source.configValues())
	if d.Source.Type == SourceRemote {
		arguments = d.Source.request()
	}
	for i, b := range d.Secrets {
		field := fmt.Sprintf("secrets.%d.", i)
		if err := secrets.CheckName(field+"secret", b.Secret); err != nil {
			return err
		}
		_, inEnv := d.Env[b.Env]
		earlier := func(same func(Binding) bool) bool { return slices.ContainsFunc(d.Secrets[:i], same) }
		switch {
		case (b.Arg == "") == (b.Env == "" && b.File == ""):
			return fault.BadField(field+"env", "The secret %q needs one place to go: env, file (with or without env) or arg.", b.Secret)
		case b.Env != "" && !envName.MatchString(b.Env):
			return fault.BadField(field+"env", "%.200q is not the name of a variable.", b.Env)
		case b.Env != "" && (inEnv || earlier(func(o Binding) bool { return o.Env == b.Env })):
			return fault.BadField(field+"env", "The variable %s is set twice.", b.Env)
		case b.Arg != "" && (len(b.Arg) > maxArgMarker || d.Source.Type != SourcePublished && !slices.ContainsFunc(arguments, func(arg string) bool { return strings.Contains(arg, b.Arg) })):
			return fault.BadField(field+"arg", "arg is the text that the secret replaces, up to %d bytes, and no argument holds %.256q.", maxArgMarker, b.Arg)
		case b.Arg != "" && earlier(func(o Binding) bool {
			return o.Arg != "" && (strings.Contains(o.Arg, b.Arg) || strings.Contains(b.Arg, o.Arg))
		}):
			return fault.BadField(field+"arg", "%q overlaps the text of another secret.", b.Arg)
		case b.File != "" && !isSecretPath(b.File):
			return fault.BadField(field+"file", "file must be a plain, absolute path under %s.", strings.Join(secretFolders, ", "))
		case b.File != "" && earlier(func(o Binding) bool { return o.File == b.File }):
			return fault.BadField(field+"file", "Two secrets go to %s.", b.File)
		}
	}
	return nil
}

func isSecretPath(file string) bool {
	return plaintext.IsText(file) && len(file) <= maxPathBytes && path.Clean(file) == file &&
		slices.ContainsFunc(secretFolders, func(folder string) bool { return strings.HasPrefix(file, folder+"/") })
}
