package wire

// The chores, which the agent's own program does as a process of its own. They need
// nothing of the image, which may have no shell.
const (
	// ChoreConfine becomes the program and the argv that follow, with no way to start another.
	ChoreConfine = "confine"
	// ChoreTrust adds the certificates on its input to the two bundles.
	ChoreTrust = "trust"
	// ChoreUnpack applies the uncompressed OCI layer on its input to the image being made.
	ChoreUnpack = "unpack"
	// ChoreAdapt finishes that image, given its user and its working folder. It prints
	// the sandbox.User to run as, or null for the usual one.
	ChoreAdapt = "adapt"
	// ChoreSeal finishes a mount's files, given their folder and their "uid:gid".
	ChoreSeal = "seal"
	// ChoreExport prints a folder as a gzipped tar.
	ChoreExport = "export"
	// ChoreImport adds the gzipped tar on its input to a folder.
	ChoreImport = "import"
	// ChoreExportRoot ends the other processes, and prints the root filesystem as an uncompressed OCI layer.
	ChoreExportRoot = "export-root"
)

const (
	// ImageDir is where a build's sandbox puts together what OpPackImage sends.
	ImageDir = "/run/bulkhead/disk/image"
	// MountsDir holds the files of each mount, under its index.
	MountsDir = "/.bulkhead-mounts"
	// MaxMountFiles bounds the files in one mount.
	MaxMountFiles = 100_000
	// MaxMountBytes bounds their total size.
	MaxMountBytes = 1 << 30
)

// ChoreArgument comes before a chore's name.
const ChoreArgument = "chore"

// Chore returns the command of a chore.
func Chore(name string, args ...string) []string {
	return append([]string{"/proc/self/exe", ChoreArgument, name}, args...)
}
