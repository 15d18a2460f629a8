package e2e_test

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	ociregistry "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"bulkhead/e2e/harness"
	"bulkhead/e2e/instance"
	"bulkhead/servers/provenance"
	"bulkhead/servers/provenance/sigstoretest"
	"bulkhead/servers/spec"
)

func TestBrowserProvenance(t *testing.T) {
	t.Parallel()
	const own, strangers = "https://code.test/acme/app", "https://code.test/stranger/app"
	r, world, signer := newRegistry(t), newOutside(t), sigstoretest.New(t)
	publishDep(r, "1.0.0", "first")
	for _, version := range []string{"1.0.0", "1.1.0", "2.0.0", "3.0.0", "4.0.0"} {
		publishEdition(r, version, "Does a thing.")
	}
	r.publishWheel("pydep", "1.0", "", "", "value = 'first'")
	r.publishWheel("pyapp", "1.0", "Requires-Dist: pydep", "pyapp = pyapp:main", pythonServer)
	r.change(func() {
		for version, repository := range map[string]string{"1.0.0": own, "1.1.0": own, "2.0.0": strangers} {
			digest := sha512.Sum512(r.files["app-"+version+".tgz"])
			r.attested["app-"+version+".tgz"] = signer.NPM(repository, digest[:])
		}
		r.attested["app-4.0.0.tgz"] = r.attested["app-1.0.0.tgz"]
		digest := sha256.Sum256(r.files["pyapp-1.0-py3-none-any.whl"])
		r.attested["pyapp-1.0-py3-none-any.whl"] = signer.PyPI(own, digest[:])
	})
	running := harness.Start(t, world.open(t), func(o *instance.Options) {
		o.Env, o.ServeArgs = r.env(), append(o.ServeArgs, "--sigstore-root", signer.RootFile)
	})
	acme, root := harness.Tenant(t, running, "acme"), operatorKey(t, running, running.URL, "operator")
	add := func(def object, want spec.Status) instance.Server {
		t.Helper()
		def["pool"] = object{"warm": 0}
		harness.Do(t, acme, http.MethodPost, "/servers", def, nil)
		return harness.Await(t, acme, def["name"].(string), want)
	}
	upgrade := func(version string, want spec.Status) instance.Server {
		t.Helper()
		harness.Do(t, acme, http.MethodPatch, "/servers/app", object{"source": object{"version": version}}, nil)
		return harness.Await(t, acme, "app", want)
	}
	comesFrom := func(s instance.Server, repository string) {
		t.Helper()
		if !s.Provenance.IsVerified() || s.Provenance.Repository != repository || s.Provenance.Workflow != sigstoretest.Workflow {
			t.Errorf("%s has the provenance %+v", s.Name, s.Provenance)
		}
	}
	b := openTab(t)
	b.createFirstAccount(running)
	b.see("#account-menu", operatorEmail)

	t.Log("A release of the same workflow serves, and any other waits.")
	comesFrom(add(fromPackage("app", "npm", "app", "1.0.0"), spec.Ready), own)
	comesFrom(upgrade("1.1.0", spec.Ready), own)
	b.visit(running.URL + "/t/acme/servers/app")
	b.see("#provenance", "Verified")
	b.look("provenance")
	held := upgrade("2.0.0", spec.Quarantined)
	contains(t, held.Error, "comes from "+sigstoretest.Workflow+" in "+strangers, "Version 2 is still serving")
	comesFrom(held, own)
	contains(t, upgrade("3.0.0", spec.Quarantined).Error, "has no verified provenance")
	equal(t, "what serves", variable(t, acme, "app", "EDITION"), "1.1.0")
	b.visit(running.URL + "/t/acme/servers/app/review")
	b.see(".change", "Changed provenance")
	b.look("provenance-review")
	b.click("Release version 4")
	b.see("#status", "Ready")
	equal(t, "the provenance that was accepted", harness.Await(t, acme, "app", spec.Ready).Provenance.Status, provenance.None)

	t.Log("The guardrail refuses new sources without provenance, and spares one that has served.")
	b.visit(running.URL + "/operator/guardrails")
	b.click("Require verified provenance")
	b.click("Save the requirement")
	b.see("main", "in force")
	b.look("provenance-guardrail")
	b.visit(running.URL + "/t/acme/policy/guardrails")
	b.see("main", "verified provenance")
	harness.Do(t, acme, http.MethodPost, "/servers/app/rebuild", nil, nil)
	harness.Await(t, acme, "app", spec.Ready)
	contains(t, upgrade("4.0.0", spec.Failed).Error, "requires verified provenance", "does not match")
	if log := harness.Logs(t, acme, "app").Build.Text; strings.Contains(log, "Installing") {
		t.Errorf("it was installed:\n%s", log)
	}
	contains(t, add(shell("shell"), spec.Failed).Error, "Only npm and PyPI packages and images")
	comesFrom(add(fromPackage("py", "pypi", "PyApp", ""), spec.Ready), own)

	images := ociregistry.New(ociregistry.Logger(log.New(io.Discard, "", 0)), ociregistry.WithReferrersSupport(true))
	world.routes.Handle("/v2/", images)
	backDoor := httptest.NewServer(images)
	defer backDoor.Close()
	image := staticImage(t)("signed")
	index := mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}}})
	signed := orPanic(index.Digest())
	digest := orPanic(hex.DecodeString(signed.Hex))
	payload, annotations := signer.Cosign(own, digest)
	tagged := orPanic(mutate.Append(empty.Image, mutate.Addendum{Layer: static.NewLayer(payload, "application/vnd.dev.cosign.simplesigning.v1+json"), Annotations: annotations}))
	const bundleType = "application/vnd.dev.sigstore.bundle.v0.3+json"
	referrer := orPanic(mutate.AppendLayers(mutate.MediaType(empty.Image, types.OCIManifestSchema1), static.NewLayer(signer.Bundle(own, sigstoretest.SLSA, "sha256", digest), bundleType)))
	referrer = mutate.Subject(mutate.ConfigMediaType(referrer, bundleType), *orPanic(partial.Descriptor(index))).(v1.Image)
	for ref, content := range map[string]remote.Taggable{
		"tagged:1": index, "tagged:sha256-" + signed.Hex + ".sig": tagged, "referred:1": index, "referred@" + orPanic(referrer.Digest()).String(): referrer, "unsigned:1": index,
	} {
		harness.Must(t, remote.Push(orPanic(name.ParseReference(backDoor.Listener.Addr().String()+"/"+ref)), content))
	}
	fromImage := func(name string) object {
		return object{"name": name, "source": object{"type": "oci", "image": world.host("api.test") + "/" + name + ":1"}}
	}
	comesFrom(add(fromImage("tagged"), spec.Ready), own)
	comesFrom(add(fromImage("referred"), spec.Ready), own)
	contains(t, add(fromImage("unsigned"), spec.Failed).Error, "has no attestation or signature")

	t.Log("The operator decides for a published server.")
	def := fromPackage("offered", "npm", "app", "1.0.0")
	def["audience"] = []string{"acme"}
	harness.Do(t, root, http.MethodPost, "/operator/servers", def, nil)
	awaitPublication(t, root, "offered", spec.Ready)
	comesFrom(add(fromPublished("offered"), spec.Ready), own)
	harness.Do(t, root, http.MethodPatch, "/operator/servers/offered", object{"source": object{"version": "3.0.0"}}, nil)
	awaitPublication(t, root, "offered", spec.Quarantined)
	stage := object{"version": 2, "percent": 100}
	contains(t, refused(t, root, 422, http.MethodPost, "/operator/servers/offered/roll-out", stage), "other provenance")
	stage["accept_findings"] = true
	harness.Do(t, root, http.MethodPost, "/operator/servers/offered/roll-out", stage, nil)
	equal(t, "the version that serves", settledUsers(t, root, "offered")["acme"], 2)
	awaitPublication(t, root, "offered", spec.Ready)
}
