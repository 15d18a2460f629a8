package catalog

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"gorm.io/gorm"

	"bulkhead/internal/fault"
	"bulkhead/runtime/sandbox"
	"bulkhead/tenants"
)

const (
	maxBindings   = 64
	maxArgMarker  = 256
	secretMissing = "secret_missing"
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
		if err := tenants.CheckSecretName(field+"secret", b.Secret); err != nil {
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
		case b.Arg != "" && (len(b.Arg) > maxArgMarker || !slices.ContainsFunc(arguments, func(arg string) bool { return strings.Contains(arg, b.Arg) })):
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
	return isText(file) && len(file) <= maxPathBytes && path.Clean(file) == file &&
		slices.ContainsFunc(secretFolders, func(folder string) bool { return strings.HasPrefix(file, folder+"/") })
}

func (s *Service) secret(tenantID, name string) (_ tenants.Secret, found bool) {
	if s.config.Vault == nil {
		return tenants.Secret{}, false
	}
	secret, err := s.config.Vault.Secret(tenantID, name)
	return secret, err == nil
}

func (s *Service) missingSecrets(tenantID string, bindings []Binding) (names []string) {
	for _, b := range bindings {
		if _, found := s.secret(tenantID, b.Secret); !found && !b.Optional && !slices.Contains(names, b.Secret) {
			names = append(names, b.Secret)
		}
	}
	return names
}

// bind completes a version's template with its secrets as they are now. It puts
// in placeholders and names, and never a value.
func (s *Service) bind(tenantID, serverID string, t sandbox.Template, bindings []Binding) (sandbox.Template, error) {
	if names := s.missingSecrets(tenantID, bindings); len(names) > 0 {
		return t, fault.New(fault.Unavailable, secretMissing, "The server can't start without the secret %s. Add it under Secrets, or with PUT /api/v1/secrets/%s.", strings.Join(names, ", "), names[0])
	}
	t.Owner, t.Trust = serverID, s.config.Trust
	t.Process.Argv, t.Process.Env = slices.Clone(t.Process.Argv), maps.Clone(t.Process.Env)
	var arguments []string
	for _, b := range bindings {
		secret, found := s.secret(tenantID, b.Secret)
		switch {
		case secret.Expose && t.Runtime == remoteRuntime:
			return t, fault.New(fault.Unavailable, "secret_not_brokered", "The secret %s is exposed, and a remote server takes only brokered ones. Store it again with the server's host.", b.Secret)
		case secret.Expose && b.File != "":
			t.Exposed = append(t.Exposed, sandbox.Exposure{Secret: b.Secret, File: b.File})
			if b.Env != "" {
				t.Process.Env[b.Env] = b.File
			}
		case secret.Expose:
			t.Exposed = append(t.Exposed, sandbox.Exposure{Secret: b.Secret, Env: b.Env, Arg: b.Arg})
		case found && b.File != "":
			return t, fault.New(fault.Unavailable, "secret_not_exposed", "The secret %s is brokered, and only an exposed one can fill a file. Store it again as exposed.", b.Secret)
		case b.Arg != "":
			arguments = append(arguments, b.Arg, secret.Placeholder)
		case found:
			t.Process.Env[b.Env] = secret.Placeholder
		}
		if found && !secret.Expose {
			t.Trust = s.config.Trust + s.config.Vault.AuthorityPEM(tenantID)
		}
	}
	replacer := strings.NewReplacer(arguments...)
	for i := 1; i < len(t.Process.Argv); i++ {
		t.Process.Argv[i] = replacer.Replace(t.Process.Argv[i])
	}
	return t, nil
}

func (live *served) uses(secret string) bool {
	return slices.Contains(live.access.Logins, secret) || slices.ContainsFunc(slices.Concat(live.access.Secrets, live.secrets), func(b Binding) bool { return b.Secret == secret })
}

// UsersOf returns the names of the servers that are bound to a secret.
func (s *Service) UsersOf(tenantID, secret string) []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	names := []string{}
	for name, live := range s.servers[tenantID] {
		if live.uses(secret) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// secretChanged brings the servers that use a secret in line with it, and tries
// again the builds that may have failed for want of it.
func (s *Service) secretChanged(tenantID, name string) {
	err := s.change(context.Background(), tenantID, func(ctx context.Context) error {
		secret, found := s.secret(tenantID, name)
		users := s.UsersOf(tenantID, name)
		for _, user := range users { // Memory first, since it can't fail.
			live := s.lookup(tenantID, user)
			s.publish(live.row, func(*served) {})
			if secret.Expose {
				s.runtime.Pools.Recycle(tenantID, live.row.ID)
			}
		}
		for _, user := range users {
			server := s.lookup(tenantID, user).row
			var failed int64
			err := s.of(ctx, tenantID).Model(&buildRow{}).Where("id = ? AND status = ?", server.BuildID, Failed).Count(&failed).Error
			if err == nil && found && failed > 0 {
				err = s.commit(ctx, &server, func(tx *gorm.DB) error { return s.queueNewest(ctx, tx, &server, false) })
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		s.config.Log.Error("A failed build was not tried again after its secret changed", "tenant", tenantID, "secret", name, "error", err)
	}
}
