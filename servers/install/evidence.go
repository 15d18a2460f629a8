package install

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/html"

	"bulkhead/servers/provenance"
)

// OwnHash returns that of the npm or PyPI package which the lock was made for, or "".
func (l Lock) OwnHash(kind, name string) string {
	if kind == "npm" {
		tree, _ := parseNPMTree(l.NPM) // It was read when it was locked.
		return tree["node_modules/"+name].Integrity
	}
	if i := slices.IndexFunc(l.Packages, func(p Package) bool { return p.Name == ProjectName(name) }); i >= 0 {
		return l.Packages[i].Hash
	}
	return ""
}

// PackageEvidence asks the operator's registries for the attestations of a locked npm or PyPI package.
func (in *Installer) PackageEvidence(ctx context.Context, job Job, kind string, p Package) ([]provenance.Evidence, error) {
	configured, read, others := in.host.PyPI, in.index.pypiEvidence, in.host.PyPIExtra
	if p.Name, _, _ = strings.Cut(p.Name, "["); kind == "npm" {
		scope, _, _ := strings.Cut(p.Name, "/")
		configured, read, others = cmp.Or(in.host.NPMScopes[scope], in.host.NPM), in.index.npmEvidence, nil
	}
	first, err := in.registry(ctx, job, kind, configured)
	if err != nil {
		return nil, err
	}
	for _, registry := range append([]*url.URL{first}, others...) {
		if evidence, err := read(ctx, registry, p); !errors.Is(err, errNotListed) && (err != nil || evidence != nil) {
			return evidence, err
		}
	}
	return nil, nil
}

// attestations fetches what a registry has said that it has.
func (c *indexClient) attestations(ctx context.Context, address string, about provenance.Evidence) (_ []provenance.Evidence, err error) {
	if about.Data, _, err = c.page(ctx, address, "application/vnd.pypi.integrity.v1+json, application/json", hostSet{}); errors.Is(err, errNotListed) {
		return nil, Failf("The registry lists attestations for it, and does not serve them.")
	}
	return []provenance.Evidence{about}, err
}

func (c *indexClient) npmEvidence(ctx context.Context, registry *url.URL, p Package) ([]provenance.Evidence, error) {
	name := strings.Replace(p.Name, "/", "%2f", 1)
	body, _, err := c.page(ctx, registry.String()+name, "application/vnd.npm.install-v1+json, application/json;q=0.8", hostSet{})
	if err != nil {
		return nil, err
	}
	var document struct {
		Versions map[string]struct {
			Dist struct{ Attestations json.RawMessage }
		}
	}
	if json.Unmarshal(body, &document) != nil {
		return nil, Failf("The answer of %s about %s is not an npm registry's.", registry.Host, p.Name)
	}
	for hash := range strings.FieldsSeq(p.Hash) { // An integrity string may have several.
		if encoded, ok := strings.CutPrefix(hash, "sha512-"); ok && document.Versions[p.Version].Dist.Attestations != nil {
			digest, _ := base64.StdEncoding.DecodeString(encoded) // No attestation is about a broken one.
			// A mirror may leave the public registry's address in its pages, so that is not followed.
			return c.attestations(ctx, registry.String()+"-/npm/v1/attestations/"+name+"@"+url.PathEscape(p.Version), provenance.Evidence{Format: provenance.NPM, Algorithm: "sha512", Digest: digest})
		}
	}
	return nil, nil
}

// pypiEvidence follows the data-provenance of the locked file's link (PEP 740).
func (c *indexClient) pypiEvidence(ctx context.Context, index *url.URL, p Package) ([]provenance.Evidence, error) {
	body, page, err := c.page(ctx, index.String()+ProjectName(p.Name)+"/", "text/html", hostSet{})
	if err != nil {
		return nil, err
	}
	hash := strings.TrimPrefix(p.Hash, "sha256:")
	digest, _ := hex.DecodeString(hash) // It was checked when it was locked.
	for tokens := html.NewTokenizer(bytes.NewReader(body)); tokens.Next() != html.ErrorToken; {
		link := map[string]string{}
		for _, attribute := range tokens.Token().Attr {
			link[attribute.Key] = attribute.Val
		}
		if link["data-provenance"] == "" || !strings.HasSuffix(link["href"], "#sha256="+hash) {
			continue
		}
		if address, err := page.Parse(link["data-provenance"]); err == nil {
			return c.attestations(ctx, address.String(), provenance.Evidence{Format: provenance.PyPI, Algorithm: "sha256", Digest: digest})
		}
	}
	return nil, nil
}
