package ondemand

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"bulkhead/internal/fault"
	"bulkhead/internal/plaintext"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

// Limits on what a sandbox is given at its creation.
const (
	maxEnvBytes                                       = 256 << 10
	maxSecrets                                        = 64
	maxMetadata, maxMetadataKey, maxMetadataValue int = 64, 128, 1024
)

// Setup is how a sandbox runs commands. Its forks and snapshots have it too. It is a stored format.
type Setup struct {
	// Shell is bash if it is empty.
	Shell string `json:"shell,omitempty"`
	// Env, which was given at its creation, lies over TemplateEnv.
	TemplateEnv map[string]string `json:"template_env,omitempty"`
	Env         map[string]string `json:"env,omitempty"`
}

// Binding puts a brokered secret's placeholder in a variable of every command.
type Binding struct {
	Secret string `json:"secret"`
	Env    string `json:"env"`
}

// Secrets describes a tenant's secrets, and never gives a value.
type Secrets interface {
	// CheckForCommands refuses one that a sandbox with no server can't use.
	CheckForCommands(tenantID, name string) error
	// ForCommands takes the secrets' names by their variables, and leaves out those that it would refuse.
	ForCommands(tenantID string, names map[string]string) (env map[string]string, credentials []sandbox.Credential)
	// Authority is the certificate, in PEM, that their hosts are seen with.
	Authority(tenantID string) string
}

var errNoSecrets = fault.New(fault.Forbidden, "scope_required", "Giving a sandbox secrets needs the scope sandbox:secrets.")

func isVariable(name string) bool {
	return name != "" && plaintext.IsText(name) && !strings.Contains(name, "=")
}

// CheckEnv checks variables that every command is to get.
func CheckEnv(env map[string]string) error {
	total := 0
	for _, name := range slices.Sorted(maps.Keys(env)) {
		size := len(name) + len(env[name])
		switch total += size; {
		case !isVariable(name):
			return fault.BadField("env", "%.64q can't be the name of a variable.", name)
		case !plaintext.IsText(env[name]) || size > maxCommandBytes || total > maxEnvBytes:
			return fault.BadField("env", "A variable may have %d KiB of text with no NUL, and all of them %d KiB. %.64q does not fit.", maxCommandBytes>>10, maxEnvBytes>>10, name)
		}
	}
	return nil
}

func checkMetadata(metadata map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		if len(metadata) > maxMetadata || key == "" || len(key) > maxMetadataKey || len(metadata[key]) > maxMetadataValue || !plaintext.IsText(key+metadata[key]) {
			return fault.BadField("metadata", "metadata may have %d keys of 1 to %d bytes, each with at most %d bytes of text and no NUL. %.64q does not fit.", maxMetadata, maxMetadataKey, maxMetadataValue, key)
		}
	}
	return nil
}

func (s *Service) checkSecrets(by Caller, spec Spec) error {
	switch {
	case len(spec.Secrets) > 0 && by.NoSecrets:
		return errNoSecrets
	case len(spec.Secrets) > maxSecrets:
		return fault.BadField("secrets", "A sandbox may have at most %d secrets.", maxSecrets)
	}
	for i, b := range spec.Secrets {
		field := fmt.Sprint("secrets.", i)
		if _, inEnv := spec.Env[b.Env]; inEnv || slices.ContainsFunc(spec.Secrets[:i], func(o Binding) bool { return o.Env == b.Env }) {
			return fault.BadField(field+".env", "The variable %.64q is set twice.", b.Env)
		}
		if !isVariable(b.Env) || len(b.Env) > maxMetadataKey {
			return fault.BadField(field+".env", "The secret %.64q needs the name of a variable in env.", b.Secret)
		}
		if err := s.config.Secrets.CheckForCommands(by.TenantID, b.Secret); err != nil {
			return fault.BadField(field+".secret", "%s", fault.From(err).Message)
		}
	}
	return nil
}

// brokered returns a sandbox's secrets as they are now.
func (s *Service) brokered(record Sandbox) (env map[string]string, credentials []sandbox.Credential) {
	names := map[string]string{}
	for _, b := range record.Secrets {
		names[b.Env] = b.Secret
	}
	return s.config.Secrets.ForCommands(record.TenantID, names)
}

// rules are all that a sandbox's connections follow.
func (s *Service) rules(record Sandbox) sandbox.Egress {
	rules := record.Rules
	_, rules.Credentials = s.brokered(record)
	return rules
}

// SecretChanged applies a secret's new hosts, or its deletion, to the sandboxes that are running with it.
func (s *Service) SecretChanged(tenantID, name string) {
	for _, l := range s.lives(Caller{TenantID: tenantID}) {
		if slices.ContainsFunc(l.describe().Secrets, func(b Binding) bool { return b.Secret == name }) {
			_ = l.change(s.open, func(box *nodes.Sandbox) error { // One that has ended needs nothing.
				if box != nil {
					box.SetEgress(s.rules(l.record))
				}
				return nil
			})
		}
	}
}

// trustBroker has a new sandbox accept the certificates that its secrets' hosts are seen with.
func (s *Service) trustBroker(ctx context.Context, box *nodes.Sandbox, record Sandbox) error {
	if len(record.Secrets) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, guestPatience)
	defer cancel()
	authority := strings.NewReader("\n" + s.config.Secrets.Authority(record.TenantID))
	_, err := guest.Chore(ctx, box, "The certificate for its secrets' hosts could not be added.", "/", authority, wire.Chore(wire.ChoreTrust))
	return err
}

// environment is what each of a sandbox's commands starts with.
func (s *Service) environment(record Sandbox) map[string]string {
	trusting := sandbox.Template{Trust: s.config.Trust}
	if len(record.Secrets) > 0 {
		trusting.Trust = s.config.Secrets.Authority(record.TenantID)
	}
	env := trusting.Server().Env
	// pip takes a refusal for a passing fault, and would keep its user waiting.
	env["PATH"], env["PIP_RETRIES"] = sandbox.ToolsPath, "2"
	placeholders, _ := s.brokered(record)
	for _, over := range []map[string]string{s.config.Packages.Env(), record.Setup.TemplateEnv, record.Setup.Env, placeholders} {
		maps.Copy(env, over)
	}
	return env
}

func (s Setup) shell() string { return cmp.Or(s.Shell, "bash") }
