//go:build ignore

// build-gvisor runs this in a copy of gVisor's module. gVisor's releases hold their seccomp
// filters compiled, and the module leaves those tables empty, so each start of a sandbox
// would compile them again. This fills them with what gVisor's own compiler returns.
package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	"gvisor.dev/gvisor/pkg/seccomp/precompiledseccomp"
	sentry "gvisor.dev/gvisor/runsc/boot/filter/config"
	gofer "gvisor.dev/gvisor/runsc/gofer/fs/filter/config"
)

const emptyTable = "\tswitch programName {\n\t}\n"

func main() {
	fill("runsc/boot/filter", sentry.PrecompiledPrograms, `Platform="systrap" HostNetwork=false HostNetworkRawSockets=false HostFS=none `)
	fill("runsc/gofer/fs/filter", gofer.PrecompiledPrograms, "UDSOpenEnabled=false UDSCreateEnabled=false ")
}

// fill adds the programs whose names hold the options that the driver's flags lead to.
// For any other, gVisor compiles at the start as before.
func fill(dir string, compile func() ([]precompiledseccomp.Program, error), options string) {
	path := dir + "/filter_precompiled.go"
	source, err := os.ReadFile(path)
	check(err)
	programs, err := compile()
	check(err)
	cases := ""
	for _, program := range programs {
		if strings.Contains(program.Name, options) {
			cases += program.SwitchCase("precompiledseccomp")
		}
	}
	before, after, found := strings.Cut(string(source), emptyTable)
	if !found || cases == "" {
		log.Fatalf("%s has no empty table, or no filter has the options %s", path, options)
	}
	check(os.WriteFile(path, fmt.Appendf(nil, "%s\tswitch programName {\n%s\t}\n%s", before, cases, after), 0o644))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
