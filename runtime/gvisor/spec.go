package gvisor

import (
	"fmt"
	"path"
	"path/filepath"
	"strconv"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"bulkhead/runtime/guest/wire"
	"bulkhead/runtime/sandbox"
)

// specVersion is part of the fingerprint. Change it with ociSpec, since a snapshot
// keeps the mounts that it was taken with. Sleeping sandboxes need those to stay.
const specVersion = "3"

// flags go to every runsc command.
var flags = []string{
	"--network=sandbox",
	"--host-settings=ignore",
	// The sentry then needs no access to any host file that it wasn't handed.
	"--directfs=false",
	// It would refuse the same images at other paths, as a sleeping sandbox has them.
	"--restore-spec-validation=ignore",
	"--gofer-network-namespace=new",
}

// agentCapabilities are the agent's, in gVisor's kernel. They mean nothing on
// the host, and a server loses them with the change of user.
var agentCapabilities = []string{
	"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_MKNOD",
	"CAP_NET_BIND_SERVICE", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETUID", "CAP_SYS_ADMIN", "CAP_SYS_CHROOT", "CAP_SYS_PTRACE", "CAP_SYS_RESOURCE",
}

func (m *machine) ociSpec(spec sandbox.Spec) *specs.Spec {
	mounts := []specs.Mount{
		{Destination: "/proc", Type: "proc", Source: "proc"},
		{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"ro"}},
		// The annotations below turn this into a tmpfs backed by one host file, so
		// that files count as disk, not memory, and a snapshot includes them.
		{Destination: wire.ScratchDir, Type: "bind", Source: m.diskDir, Options: []string{"rw", "nosuid"}},
	}
	// runsc makes the scratch file only for a sandbox that has a file server, and starts one only
	// for a folder of the host's. So a machine with no data drive gets that folder too, empty.
	access := "ro"
	if spec.DataDrive {
		access = "rw"
	}
	data := specs.Mount{Destination: wire.DataDriveDir, Type: "bind", Source: m.dataDir(), Options: []string{access, "nosuid", "rprivate"}}
	mounts = append(mounts, data)
	for i, layer := range spec.Layers {
		mounts = append(mounts, specs.Mount{Destination: path.Join(wire.LayersDir, strconv.Itoa(i)), Type: "erofs", Source: layer, Options: []string{"ro"}})
	}
	return &specs.Spec{
		Version:  "1.2.0",
		Hostname: wire.Hostname,
		Root:     &specs.Root{Path: filepath.Join(m.runDir, "root"), Readonly: true},
		Mounts:   mounts,
		Process: &specs.Process{
			Args:            []string{wire.AgentPath, Name},
			Cwd:             "/",
			NoNewPrivileges: true,
			Capabilities:    &specs.LinuxCapabilities{Bounding: agentCapabilities, Effective: agentCapabilities, Permitted: agentCapabilities},
		},
		Annotations: map[string]string{
			// A restore matches mounts by this name, which defaults to the machine's ID.
			"io.kubernetes.cri.container-name":      wire.Hostname,
			"dev.gvisor.spec.rootfs.source":         spec.System,
			"dev.gvisor.spec.rootfs.type":           "erofs",
			"dev.gvisor.spec.mount.scratch.source":  m.diskDir,
			"dev.gvisor.spec.mount.scratch.type":    "tmpfs",
			"dev.gvisor.spec.mount.scratch.share":   "pod",
			"dev.gvisor.spec.mount.scratch.options": fmt.Sprintf("rw,nosuid,mode=755,size=%dm", spec.Limits.DiskMB),
		},
		Linux: &specs.Linux{
			// runsc joins the cgroup itself, so that the guest sees its own memory limit. Under cgroup v1 the
			// move takes about 15 ms.
			CgroupsPath: m.Cgroup.Path(),
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.NetworkNamespace, Path: m.link.Namespace},
				{Type: specs.PIDNamespace}, {Type: specs.MountNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
			},
		},
	}
}
