package install

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/url"
	"strings"
	"sync"
	"time"

	"bulkhead/internal/fault"
)

// accessLasts is how long the registries' download hosts are remembered.
const accessLasts = time.Hour

// Access lets a sandbox that is no build use the operator's registries. It is safe
// for concurrent use.
type Access struct {
	installer *Installer

	mu      sync.Mutex
	hosts   []string
	learned time.Time
}

// Access returns a new one.
func (in *Installer) Access() *Access { return &Access{installer: in} }

// Trust is the certificates that the registries may present, in PEM.
func (a *Access) Trust() string { return string(a.installer.host.CABundle) }

// Env points pip and npm to the registries, and lets root install with them.
func (a *Access) Env() map[string]string {
	host := a.installer.host
	env := map[string]string{
		"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_ROOT_USER_ACTION": "ignore", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_CACHE_DIR": "/tmp/pip-cache",
		"npm_config_update_notifier": "false", "npm_config_audit": "false", "npm_config_fund": "false", "npm_config_cache": "/tmp/npm-cache",
	}
	if host.NPM != nil {
		env["npm_config_registry"] = host.NPM.String()
	}
	for scope, address := range host.NPMScopes {
		env["npm_config_"+scope+":registry"] = address.String()
	}
	for i, index := range append([]*url.URL{host.PyPI}, host.PyPIExtra...) {
		if index == nil {
			continue
		}
		name := map[bool]string{true: "PIP_INDEX_URL", false: "PIP_EXTRA_INDEX_URL"}[i == 0]
		if env[name] = strings.TrimSpace(env[name] + " " + index.String()); index.Scheme == "http" {
			env["PIP_TRUSTED_HOST"] = strings.TrimSpace(env["PIP_TRUSTED_HOST"] + " " + index.Host)
		}
	}
	return env
}

// Hosts returns the registries' host:ports, and those that they send downloads to, which
// it learns from a package that each is sure to have. One that is down is left out.
func (a *Access) Hosts(ctx context.Context, tenant string) ([]string, error) {
	a.mu.Lock()
	known, fresh := a.hosts, time.Since(a.learned) < accessLasts
	a.mu.Unlock()
	if fresh {
		return known, nil
	}
	in, job := a.installer, Job{Tenant: tenant, Output: io.Discard, Step: func(string, ...any) {}}
	hosts := hostSet{}
	registry, npmErr := in.registry(ctx, job, "npm", in.host.NPM)
	if npmErr == nil {
		hosts.add(registry)
		_, npmErr = in.index.npmVersions(ctx, registry, "ms", hosts)
	}
	for _, address := range in.host.NPMScopes {
		hosts.add(address)
	}
	pypi, _, pypiErr := in.pypiAccess(ctx, job, "pip")
	maps.Copy(hosts, pypi)
	switch failure, _ := errors.AsType[*Failure](pypiErr); {
	case npmErr == nil && pypiErr == nil:
		a.mu.Lock()
		defer a.mu.Unlock()
		a.hosts, a.learned = hosts.list(), time.Now()
	case known != nil:
		return known, nil
	case npmErr != nil && failure != nil:
		return nil, fault.New(fault.Unavailable, "registries_unavailable", "No package registry answers. %s", failure.Reason)
	case npmErr != nil && pypiErr != nil:
		return nil, pypiErr
	}
	return hosts.list(), nil
}
