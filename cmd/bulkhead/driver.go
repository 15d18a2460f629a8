package main

import (
	"fmt"
	"slices"
	"strings"

	"bulkhead/runtime/gvisor"
	"bulkhead/runtime/host"
	"bulkhead/runtime/sandbox"
)

const autoDriver = "auto"

var driverNames = []string{autoDriver, gvisor.Name}

func checkDriverName(name string) error {
	if !slices.Contains(driverNames, name) {
		return fmt.Errorf("--driver %q is not one of %s", name, strings.Join(driverNames, ", "))
	}
	return nil
}

// openDriver returns the driver, and a sentence on why it is that one.
func openDriver(name string, instance host.Instance, bin string) (sandbox.Driver, string, error) {
	reason := "gVisor was chosen with --driver."
	if name == autoDriver {
		reason = "gVisor is the only driver of this build."
	}
	driver, err := gvisor.Open(instance, bin)
	return driver, reason, err
}
