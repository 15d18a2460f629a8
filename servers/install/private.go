package install

import (
	"context"
	_ "embed" // For shadowed.
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"bulkhead/runtime/sandbox"
)

const npmrcPath = "/tmp/npmrc"

// Login is a brokered secret as a build holds it: a placeholder, which the egress proxy
// replaces on the way to the secret's hosts. No file, log or layer can hold the value.
type Login struct {
	Credential sandbox.Credential
	// Authority is the tenant's CA, in PEM, whose certificates the proxy presents for those hosts.
	Authority string
	// Pair says that the value is "user:password", and not a token.
	Pair bool
}

// PrivateRegistry is a registry that a tenant named, and so is reached as any allowed host is.
type PrivateRegistry struct {
	// Type is "npm" or "pypi".
	Type string
	URL  *url.URL
	// Scope keeps an npm registry to one scope's packages. Without one, it replaces the operator's.
	Scope string
	// Only has a Python index replace the operator's, which it otherwise joins.
	Only  bool
	User  string
	Login *Login
}

// Target returns the host:port of an http or https address.
func Target(address *url.URL) string {
	hosts := hostSet{}
	hosts.add(address)
	return strings.Join(hosts.list(), "")
}

func (s Setup) hasRegistry(kind string) bool {
	return slices.ContainsFunc(s.Registries, func(r PrivateRegistry) bool { return r.Type == kind })
}

// allow opens the way to a tenant's own host, with its login if it has one.
func (w *workshop) allow(ctx context.Context, address *url.URL, login *Login) error {
	w.rules.Allow = append(w.rules.Allow, Target(address))
	return w.reach(ctx, nil, login)
}

// usePrivateRegistries points npm and pip to them. It may be repeated.
func (w *workshop) usePrivateRegistries(ctx context.Context) error {
	var npmrc []byte
	for _, registry := range w.job.Setup.Registries {
		if err := w.allow(ctx, registry.URL, registry.Login); err != nil {
			return err
		}
		address := *registry.URL
		address.Path, address.RawPath = strings.TrimSuffix(address.Path, "/")+"/", strings.TrimSuffix(address.EscapedPath(), "/")+"/"
		if registry.Type == "pypi" {
			w.useIndex(registry, address)
			continue
		}
		w.env["npm_config_"+strings.TrimPrefix(registry.Scope+":registry", ":")] = address.String()
		if registry.Scope != "" { // A shell may drop a variable of that name.
			npmrc = fmt.Appendf(npmrc, "%s:registry=%s\n", registry.Scope, &address)
		}
		if login := registry.Login; login != nil {
			key, value := "_authToken", login.Credential.Placeholder
			if registry.User != "" || login.Pair {
				key, value = "_auth", login.basic(registry.User)
			}
			// npm finds a login by the address as a URL parser leaves it, with no usual port.
			npmrc = fmt.Appendf(npmrc, "//%s%s:%s=%q\n", strings.TrimSuffix(strings.ToLower(address.Host), ":443"), address.EscapedPath(), key, value)
		}
	}
	if maps.Copy(w.env, w.job.Setup.Env); npmrc == nil {
		return nil
	}
	w.env["npm_config_userconfig"] = npmrcPath
	return w.write(ctx, npmrcPath, 0o644, npmrc)
}

func (w *workshop) useIndex(registry PrivateRegistry, address url.URL) {
	add := func(variable, word string) {
		if !slices.Contains(strings.Fields(w.env[variable]), word) {
			w.env[variable] = strings.TrimSpace(w.env[variable] + " " + word)
		}
	}
	if address.Scheme == "http" {
		add("PIP_TRUSTED_HOST", address.Host)
	}
	if registry.Login != nil {
		address.User = url.UserPassword(registry.User, registry.Login.Credential.Placeholder)
	}
	if registry.Only {
		w.env["PIP_INDEX_URL"], w.env["PIP_EXTRA_INDEX_URL"] = address.String(), ""
	} else {
		add("PIP_EXTRA_INDEX_URL", address.String())
		if !slices.Contains(w.joined, address.String()) {
			w.joined = append(w.joined, address.String())
		}
	}
}

//go:embed shadowed.py
var shadowed string

// readReport returns pip's report, unless it has a public package in place of a private one.
func (w *workshop) readReport(ctx context.Context) ([]byte, error) {
	if len(w.joined) > 0 {
		found, err := w.capture(ctx, "Comparing the packages with the private index", slices.Concat([]string{"python3", "-c", shadowed, reportPath}, w.joined)...)
		if err != nil {
			return nil, err
		}
		if found = strings.TrimSpace(found); found != "" {
			return nil, Failf("pip chose %.200s from a public index, and your private index has a package of that name. It could be a stranger's, so it was not installed. Require a version that only the private index has, or set \"only\" on that index.", found)
		}
	}
	return w.read(ctx, reportPath)
}

// basic returns Basic credentials, in which the proxy finds the placeholder.
func (l *Login) basic(user string) string {
	pair := l.Credential.Placeholder
	if !l.Pair {
		pair = user + ":" + pair
	}
	return base64.StdEncoding.EncodeToString([]byte(pair))
}

// configureGit sets an option for every git that the workshop runs, and in no file.
func (w *workshop) configureGit(key, value string) {
	count, _ := strconv.Atoi(w.env["GIT_CONFIG_COUNT"])
	n := strconv.Itoa(count)
	w.env["GIT_CONFIG_KEY_"+n], w.env["GIT_CONFIG_VALUE_"+n], w.env["GIT_CONFIG_COUNT"] = key, value, strconv.Itoa(count+1)
}

var loginRefused = regexp.MustCompile(`code E40[13]\b|40[13] (?:Error|Client Error)`)

// explainPrivate rewords a failure to resolve spec where a registry refused the login.
func explainPrivate(err error, spec string) error {
	if failure, ok := errors.AsType[*Failure](err); ok && loginRefused.MatchString(failure.Stderr) {
		failure.Reason = fmt.Sprintf("A registry refused the login while %s was resolved. Check the secret and the user in build.registries.", spec)
	}
	return err
}
