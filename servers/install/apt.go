package install

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"bulkhead/internal/debian"
	"bulkhead/internal/plaintext"
)

const aptListPath, aptSourcesPath = "/tmp/apt/wanted", "/tmp/sources.list"

// aptSettings keep apt's lists and downloads out of the layer. Without Pattern-Only, a
// name that is no package's would be read as a regular expression.
const aptSettings = `Dir::State::Lists "/tmp/apt/lists"; Dir::Cache "/tmp/apt/cache"; Dir::Log "/tmp/apt";
APT::Install-Recommends "false"; APT::Cmd::Pattern-Only "true"; APT::Get::Assume-Yes "true"; APT::Update::Error-Mode "any";
Acquire::Languages "none"; Acquire::EnableSrvRecords "false"; Acquire::Retries "3"; Dpkg::Use-Pty "false"; Dpkg::Options { "--force-unsafe-io"; };
`

var (
	aptAddress  = regexp.MustCompile(`(?m)^'(https?://[^']+)'`)
	aptDownload = regexp.MustCompile(`^'[^']+' ([a-z0-9][a-z0-9+.-]{0,200})_([\w.+~%-]{1,200})_[a-z0-9]+\.deb \d+ SHA256:([0-9a-f]{64})$`)
	aptError    = regexp.MustCompile(`(?m)^E(?:rror)?: (.{1,300})`)
)

// System installs Debian packages, from the host's mirrors, and returns their layer.
func (in *Installer) System(ctx context.Context, job Job, packages []string, locker *Locker) (string, error) {
	return in.aptLayer(ctx, job, "", "the system packages", packages, locker.Lock.System, func(found []Package) error {
		locker.Lock.System = found
		return locker.Save(locker.Lock)
	})
}

// aptLayer makes a layer to lie on below, if that is not "". It calls relock before it installs anything that differs from locked.
func (in *Installer) aptLayer(ctx context.Context, job Job, below, title string, packages []string, locked []Package, relock func([]Package) error) (string, error) {
	job.Setup = Setup{System: below}
	shop, err := in.open(ctx, job, nil, map[string]string{"DEBIAN_FRONTEND": "noninteractive", "APT_CONFIG": "/tmp/apt.conf"})
	if err != nil {
		return "", err
	}
	defer shop.close()
	shop.root = true
	if err := shop.prepareApt(ctx); err != nil {
		return "", err
	}
	job.Step("Resolving %s %s", title, strings.Join(packages, ", "))
	var found []Package
	if len(locked) > 0 {
		if found, err = shop.resolveApt(ctx, aptPins(locked)); err != nil && shop.box.Ended() == nil && ctx.Err() == nil {
			// Debian keeps only the newest version of a package, so a lock can't outlast a security update.
			job.Step("The mirror no longer has the locked versions, so they are resolved again")
			found = nil
		}
	}
	if found == nil {
		if found, err = shop.resolveApt(ctx, packages); err != nil {
			return "", err
		}
	}
	for _, p := range found {
		if slices.ContainsFunc(locked, func(old Package) bool { return old.String() == p.String() && old.Hash != p.Hash }) {
			return "", Failf("The Debian mirror differs from the lock: %s does not have the locked hash.", p)
		}
	}
	if !slices.Equal(found, locked) {
		if err := relock(found); err != nil {
			return "", err
		}
	}
	job.Step("Installing %s", plaintext.Count(len(found), "system package"))
	if _, err := shop.run(ctx, "Installing "+title, append([]string{"apt-get", "-q", "install", "--"}, aptPins(found)...)...); err != nil {
		return "", explainApt(err)
	}
	job.Step("Saving %s as a read-only layer", title)
	return shop.box.SaveLayer(ctx)
}

// prepareApt opens the way to the mirrors. Where the host has none, it asks apt for the base
// image's, while the sandbox holds nothing of the tenant's.
func (w *workshop) prepareApt(ctx context.Context) error {
	const what = "Reading Debian's package lists"
	settings := aptSettings
	if len(w.installer.host.CABundle) > 0 {
		settings += fmt.Sprintf("Acquire::https::CaInfo %q;\n", caPath)
	}
	if sources := reachableSources(debian.HostSources(ctx)); sources != "" {
		settings += fmt.Sprintf("Dir::Etc::SourceList %q; Dir::Etc::SourceParts \"-\";\n", aptSourcesPath)
		if err := w.write(ctx, aptSourcesPath, 0o644, []byte(sources)); err != nil {
			return err
		}
	}
	if err := w.write(ctx, w.env["APT_CONFIG"], 0o644, []byte(settings)); err != nil {
		return err
	}
	listed, err := w.capture(ctx, what, "sh", "-ec", "mkdir -p /tmp/apt/lists/partial /tmp/apt/cache/archives/partial; apt-get update --print-uris")
	if err != nil {
		return err
	}
	mirrors := hostSet{}
	for _, match := range aptAddress.FindAllStringSubmatch(listed, -1) {
		if address, err := url.Parse(match[1]); err == nil {
			mirrors.add(address)
		}
	}
	if len(mirrors) == 0 {
		return Failf("The host's apt has no Debian mirror that a sandbox can reach. The operator must add one that is served over http or https.")
	}
	if err := w.reach(ctx, mirrors.list(), nil); err != nil {
		return err
	}
	w.job.Step(what)
	_, err = w.run(ctx, what, "apt-get", "-q", "update")
	return explainApt(err)
}

// reachableSources returns a sources.list of those that a sandbox can use, which must include the first.
func reachableSources(sources []debian.Source) (list string) {
	for _, source := range sources {
		var err error
		if source.Mirror, err = parseRegistry(source.Mirror.String()); err != nil {
			break
		}
		list += strings.Join(source.Lines(), "\n") + "\n"
	}
	return list
}

func aptPins(packages []Package) (pins []string) {
	for _, p := range packages {
		pins = append(pins, p.Name+"="+p.Version)
	}
	return pins
}

// resolveApt returns what apt would download. It runs nothing of the packages'.
func (w *workshop) resolveApt(ctx context.Context, packages []string) ([]Package, error) {
	const list = `apt-get -qq --print-uris -o Acquire::ForceHash=SHA256 install -- "$@" >` + aptListPath
	if _, err := w.run(ctx, "Resolving the system packages", append([]string{"sh", "-c", list, "apt-get"}, packages...)...); err != nil {
		return nil, explainApt(err)
	}
	listed, err := w.read(ctx, aptListPath)
	if err != nil {
		return nil, err
	}
	return parseAptDownloads(string(listed))
}

// parseAptDownloads reads the output of --print-uris, whose file names escape a version's colon.
func parseAptDownloads(listed string) ([]Package, error) {
	packages := []Package{}
	for line := range strings.Lines(listed) {
		match := aptDownload.FindStringSubmatch(strings.TrimSpace(line))
		if match == nil {
			return nil, Failf("apt listed a download that can't be locked: %.200q.", line)
		}
		packages = append(packages, Package{Name: match[1], Version: strings.ReplaceAll(match[2], "%3a", ":"), Hash: "sha256:" + match[3]})
	}
	slices.SortFunc(packages, func(a, b Package) int { return strings.Compare(a.Name, b.Name) })
	return packages, nil
}

func explainApt(err error) error {
	if failure, ok := errors.AsType[*Failure](err); ok && len(failure.Blocked) == 0 {
		if match := aptError.FindStringSubmatch(failure.Stderr); match != nil {
			what, _, _ := strings.Cut(failure.Reason, " failed")
			failure.Reason = fmt.Sprintf("%s failed: %s.", what, strings.TrimRight(match[1], ".\r"))
			if name, unknown := strings.CutPrefix(match[1], "Unable to locate package "); unknown {
				failure.Reason = fmt.Sprintf("Debian has no package named %s. Check its spelling in build.apt.", name)
			}
		}
	}
	return err
}
