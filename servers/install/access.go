package install

import (
	"cmp"
	"context"
	"errors"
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

	mu sync.Mutex
	// learned is by the registry's kind.
	learned map[string]learnedHosts
}

type learnedHosts struct {
	hosts hostSet
	at    time.Time
}

// Access returns a new one.
func (in *Installer) Access() *Access {
	return &Access{installer: in, learned: map[string]learnedHosts{}}
}

// Trust is the certificates that the registries may present, in PEM.
func (a *Access) Trust() string { return string(a.installer.host.CABundle) }

// Env points pip, uv and npm to the registries, and lets root install with them.
func (a *Access) Env() map[string]string {
	host := a.installer.host
	env := map[string]string{
		"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_ROOT_USER_ACTION": "ignore", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_CACHE_DIR": "/tmp/pip-cache",
		"npm_config_update_notifier": "false", "npm_config_audit": "false", "npm_config_fund": "false", "npm_config_cache": "/tmp/npm-cache",
		"UV_BREAK_SYSTEM_PACKAGES": "1", "UV_CACHE_DIR": "/tmp/uv-cache", "UV_LINK_MODE": "copy",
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
	for pip, uv := range map[string]string{"PIP_INDEX_URL": "UV_DEFAULT_INDEX", "PIP_EXTRA_INDEX_URL": "UV_INDEX", "PIP_TRUSTED_HOST": "UV_INSECURE_HOST"} {
		if env[pip] != "" {
			env[uv] = env[pip]
		}
	}
	return env
}

// Hosts returns the registries' host:ports, and those that they send downloads to, which
// it learns from a package that each is sure to have. If it can't for one of them, it
// fails, and also returns those that it knows.
func (a *Access) Hosts(ctx context.Context, tenant string) ([]string, error) {
	in, job := a.installer, Job{Tenant: tenant}
	all := hostSet{}
	for _, address := range in.host.NPMScopes {
		all.add(address)
	}
	var failed error
	for _, r := range []struct {
		kind, title       string
		configured, other *url.URL
	}{{"npm", "npm registry", in.host.NPM, in.host.PyPI}, {"pypi", "Python package index", in.host.PyPI, in.host.NPM}} {
		address, err := in.registry(ctx, job, r.kind, r.configured)
		if failure, ok := errors.AsType[*Failure](err); ok {
			err = fault.New(fault.Unavailable, "registry_unknown", "The address of the %s could not be found. %s", r.title, failure.Reason)
		}
		if err != nil {
			return nil, err
		}
		hosts, err := a.hostsOf(ctx, r.kind, address)
		all.add(address)
		maps.Copy(all, hosts)
		// An operator who has a mirror of only the other kind may have no way to this one. Its
		// address is allowed all the same, so its tool says that it can't be reached.
		if err != nil && failed == nil && (r.configured != nil || r.other == nil) {
			failed = fault.New(fault.Unavailable, codeRegistriesUnavailable, "The hosts of the %s could not be learned, so @packages can't be allowed. %v", r.title, err)
		}
	}
	return all.list(), failed
}

const codeRegistriesUnavailable = "registries_unavailable"

// hostsOf falls back on what it learned before, however long ago.
func (a *Access) hostsOf(ctx context.Context, kind string, address *url.URL) (hosts hostSet, err error) {
	a.mu.Lock()
	known := a.learned[kind]
	a.mu.Unlock()
	if time.Since(known.at) < accessLasts {
		return known.hosts, nil
	}
	hosts = hostSet{}
	if kind == "npm" {
		_, err = a.installer.index.npmVersions(ctx, address, "ms", hosts)
	} else {
		for _, index := range append([]*url.URL{address}, a.installer.host.PyPIExtra...) {
			hosts.add(index)
			if failure := a.installer.index.pypiProject(ctx, index, "pip", hosts); !errors.Is(failure, errNotListed) {
				err = cmp.Or(err, failure)
			}
		}
	}
	// A registry that answers, and is no mirror, shows no hosts but its own.
	if errors.Is(err, errNotListed) {
		return hosts, nil
	}
	if err != nil && known.hosts != nil {
		return known.hosts, nil
	}
	if err == nil {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.learned[kind] = learnedHosts{hosts, time.Now()}
	}
	return hosts, err
}
