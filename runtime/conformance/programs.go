package conformance

import (
	"maps"
	"testing"

	"bulkhead/internal/inorder"
	"bulkhead/runtime/sandbox"
	"bulkhead/sandboxes/nodes"
)

func (s Suite) noSubprocesses(t *testing.T) {
	m := s.runtime(t)
	for name, c := range inorder.Map(map[string]struct {
		forbidden bool
		want      map[string]string
	}{
		"allowed":   {false, map[string]string{"subprocess": "ok", "posix_spawn": "ok", "fork": "ok", "execve": "ENOENT", "execveat": "ENOENT", "thread": "ENOENT"}},
		"forbidden": {true, map[string]string{"subprocess": "EPERM", "posix_spawn": "EPERM", "fork": "EPERM", "execve": "EPERM", "execveat": "EPERM", "thread": "EPERM"}},
	}) {
		t.Run(name, func(t *testing.T) {
			server := template(sandbox.Python, "python3", "-c", fixture(t, "starter.py"))
			server.Process.NoSubprocesses = c.forbidden
			// The filter has to come through the snapshot.
			if baked := must(m.Bake(t.Context(), tenant, server, nodes.For{}))(t); baked.BeforeStart {
				t.Fatalf("the snapshot was taken before the start, because %s", baked.Why)
			}
			box := must(m.Launch(t.Context(), tenant, server, nodes.For{}))(t)
			defer box.Destroy()
			var got map[string]string
			if talk(box.Stdio()).askJSON(t, &got); !maps.Equal(got, c.want) {
				t.Errorf("got %v, want %v", got, c.want)
			}
		})
	}
}
