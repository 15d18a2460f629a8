package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"bulkhead/internal/certs"
	"bulkhead/internal/postgres"
	"bulkhead/runtime/cgroup"
	"bulkhead/runtime/firecracker"
	"bulkhead/runtime/image"
	"bulkhead/runtime/network"
	"bulkhead/runtime/sandbox"
)

// firstStartMB is the disk that building the base image takes at its peak.
const firstStartMB = 1536

func newDoctorCommand() *cobra.Command {
	var where storage
	var microVMs firecrackerFlags
	var gVisor gvisorFlags
	var peering peerFlags
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this host, or with a cluster's settings that cluster, and say how to fix what is missing",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var results results
			switch ctx := cmd.Context(); {
			case where.clustered():
				results = frontChecks(ctx, where, peering)
			case where.store != "":
				results = append(sandboxChecks(ctx, where.dataDir, gVisor), checkFirecracker(ctx, microVMs))
				results.checkShared(ctx, where.storeFlags, peering.nodeFlags, certs.WorkerName)
			default:
				results = append(hostChecks(ctx, where, gVisor), checkFirecracker(ctx, microVMs))
			}
			for _, r := range results {
				_, _ = fmt.Fprintln(cmd.OutOrStdout(), r)
			}
			if failures(results) != "" && where.clustered() {
				return errors.New("the cluster is not whole")
			}
			if failures(results) != "" {
				return errors.New("this host can't run Bulkhead yet")
			}
			return nil
		},
	}
	where.addFlags(cmd.Flags())
	where.addClusterFlags(cmd.Flags())
	peering.addNodeFlags(cmd.Flags())
	addWorkersFlag(cmd.Flags(), &peering.workers)
	microVMs.addDirFlag(cmd.Flags())
	gVisor.addFlags(cmd.Flags())
	return cmd
}

// result is the outcome of one check.
type result struct {
	subject, found string
	err            error
	fix            string
	// optional is set if Bulkhead runs without it.
	optional bool
}

func (r result) String() string {
	if r.err == nil {
		return fmt.Sprintf("ok       %-16s %s", r.subject, r.found)
	}
	verdict := "MISSING"
	if r.optional {
		verdict = "optional"
	}
	return fmt.Sprintf("%-8s %-16s %v\n%26sFix: %s", verdict, r.subject, r.err, "", r.fix)
}

func failures(results []result) string {
	var lines []string
	for _, r := range results {
		if r.err != nil && !r.optional {
			lines = append(lines, r.String())
		}
	}
	return strings.Join(lines, "\n")
}

type results []result

func (all *results) check(subject, fix string, find func() (string, error)) {
	found, err := find()
	*all = append(*all, result{subject: subject, found: found, err: err, fix: fix})
}

func apt(name string) string { return "run `make setup`, or `sudo apt-get install " + name + "`" }

func hostChecks(ctx context.Context, where storage, gVisor gvisorFlags) results {
	all := sandboxChecks(ctx, where.dataDir, gVisor)
	if where.databaseURL == "" {
		all.check("PostgreSQL", apt("postgresql")+", or pass --database-url", func() (string, error) {
			binaries, err := postgres.BinariesFor(where.dataDir)
			return fmt.Sprint("version ", binaries.Major), err
		})
	}
	return all
}

func sandboxChecks(ctx context.Context, dataDir string, gVisor gvisorFlags) (all results) {
	check := all.check
	program := func(name string) func() (string, error) {
		return func() (string, error) { return exec.LookPath(name) }
	}
	root := os.Geteuid() == 0

	check("root", "run it with sudo", func() (string, error) {
		if !root {
			return "", errors.New("sandboxes need root, to make namespaces and cgroups")
		}
		return "running as root", nil
	})
	check("kernel", "use Linux 5.10 or newer on x86-64", checkKernel)
	check("cgroups", "mount the memory, cpu and pids controllers under /sys/fs/cgroup; in a container, run it privileged with the host's cgroup namespace", func() (string, error) {
		version, err := cgroup.Version()
		return fmt.Sprintf("v%d", version), err
	})
	if root {
		check("network", "load the kernel modules veth, nf_tables, nft_chain_nat, nft_redir and nft_ct; in a container, run it privileged", checkNetwork)
	}
	check("gVisor", "run `make setup`, or name a release of gVisor with --runsc", func() (string, error) { return gVisor.check(ctx) })
	check("guest agent", "run `make build`", besideUs(image.GuestParts))
	check("mkfs.erofs", apt("erofs-utils"), program("mkfs.erofs"))
	check("mmdebstrap", apt("mmdebstrap"), program("mmdebstrap"))
	check("Debian's keys", apt("debian-archive-keyring"), func() (string, error) {
		_, err := os.Stat(image.Keyring)
		return image.Keyring, err
	})
	check("disk", "free some space, or choose another folder with --data-dir", func() (string, error) { return checkDisk(dataDir) })
	return all
}

func checkFirecracker(ctx context.Context, flags firecrackerFlags) result {
	r := result{subject: "Firecracker", optional: true, found: "installed, and /dev/kvm opens; serve tries whether a guest boots"}
	r.fix = "run `sudo bulkhead install-firecracker`, or name a folder that holds firecracker and jailer with --firecracker-dir; until then sandboxes run on gVisor"
	config, err := flags.config()
	if r.err = err; err == nil {
		r.err = config.Check(ctx)
	}
	if errors.Is(r.err, firecracker.ErrNoKVM) {
		r.fix = "use bare metal or a VM with nested virtualisation, and run as root; until then sandboxes run on gVisor"
	}
	return r
}

func checkKernel() (string, error) {
	var name unix.Utsname
	if err := unix.Uname(&name); err != nil {
		return "", err
	}
	release, version := unix.ByteSliceToString(name.Release[:]), make([]int, 2)
	_, _ = fmt.Sscanf(release, "%d.%d", &version[0], &version[1])
	found := "Linux " + release + " on " + runtime.GOARCH
	if slices.Compare(version, []int{5, 10}) < 0 || runtime.GOARCH != "amd64" {
		return "", errors.New("this is " + found)
	}
	return found, nil
}

// checkNetwork makes what a sandbox needs, since a kernel's modules load on demand.
func checkNetwork() (string, error) {
	tenant, err := network.NewTenant(&network.Addresses{})
	if err != nil {
		return "", err
	}
	link, err := tenant.NewLink(sandbox.Veth)
	if err == nil {
		err = link.Close()
	}
	return "namespaces, veth and nftables work", errors.Join(err, tenant.Close())
}

func besideUs(names []string) func() (string, error) {
	return func() (string, error) {
		bin, err := binDir()
		for _, name := range names {
			if err == nil {
				_, err = os.Stat(filepath.Join(bin, name))
			}
		}
		return "in " + bin, err
	}
}

// checkDisk fails only before the first start: a full disk is no reason not to serve.
func checkDisk(dataDir string) (string, error) {
	dir, err := filepath.Abs(dataDir)
	if err != nil {
		return "", err
	}
	images, _ := os.ReadDir(filepath.Join(dir, "images"))
	var stat unix.Statfs_t
	for err = unix.Statfs(dir, &stat); errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission); err = unix.Statfs(dir, &stat) {
		dir = filepath.Dir(dir)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", dir, err)
	}
	free := stat.Bavail * uint64(stat.Bsize) >> 20
	if len(images) <= 1 && free < firstStartMB {
		return "", fmt.Errorf("%s has %d MB free, and the first start needs %d MB", dir, free, firstStartMB)
	}
	return fmt.Sprintf("%d MB free in %s", free, dir), nil
}
