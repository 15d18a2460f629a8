package conformance

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"bulkhead/runtime/runtimetest"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

var serverUser = sandbox.Process{}.RunsAs()

func from(tar *bytes.Buffer) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := tar.WriteTo(w)
		return err
	}
}

func (s Suite) mounts(t *testing.T) {
	m := s.runtime(t)
	maker := boot(t, m)
	for i := range 2 {
		root := sandbox.Process{Argv: []string{"mkdir", "-p", nodes.StagedMount(i)}, Root: true}
		must(maker.Exec(t.Context(), root, nil, nil, nil))(t)
		root.Dir = nodes.StagedMount(i)
		check(t, maker.Extract(t.Context(), root, from(layerOf(t, 0o700, "a=attached", "inside->a", "here->.", "outside->here/.."))))
		if removed := must(maker.SealMount(t.Context(), i, serverUser))(t); !strings.Contains(removed, `"outside"`) {
			t.Errorf("the link that leads out was not removed: %q", removed)
		}
	}
	template := sandbox.Template{
		Layers: []string{must(maker.SaveMounts(t.Context()))(t)}, Limits: runtimetest.Limits, Runtime: sandbox.Binary,
		Process: sandbox.Process{Argv: []string{"cat"}}, Mounts: []sandbox.Mount{{Path: "/notes"}, {Path: "/mnt/work", Writable: true}},
	}
	maker.Destroy()
	for range 2 { // The second copy has nothing of what the first wrote.
		box := must(m.Launch(t.Context(), tenant, template, nodes.For{}))(t)
		expect(t, box, "cat /notes/inside /mnt/work/a; echo /notes/*; echo changed >/mnt/work/a", "attached\nattached\n/notes/a /notes/here /notes/inside")
		refused(t, box, "echo changed >/notes/a", "Read-only file system")
		box.Destroy()
	}
}

func (s Suite) dataTransfer(t *testing.T) {
	m := s.runtime(t)
	folder := nodes.DataFolder{Tenant: tenant, Owner: "server", Scope: "all", SizeMB: 16, User: serverUser}
	check(t, m.Data.Import(t.Context(), folder, from(layerOf(t, 0o700, "in/a=uploaded"))))
	var exported, listed bytes.Buffer
	check(t, m.Data.Export(t.Context(), folder, &exported))
	box := boot(t, m)
	defer box.Destroy()
	must(box.Exec(t.Context(), sandbox.Process{Argv: []string{"tar", "-xzO", "in/a"}}, &exported, &listed, &listed))(t)
	if listed.String() != "uploaded\n" {
		t.Errorf("the download has %q", &listed)
	}
}
