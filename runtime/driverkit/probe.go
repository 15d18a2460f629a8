package driverkit

import (
	"context"
	"errors"

	"bulkhead/internal/undo"
	"bulkhead/runtime/guest"
	"bulkhead/runtime/network"
	"bulkhead/runtime/sandbox"
)

// Probe boots one small guest on the base image, and returns nil if its agent answers.
func Probe(ctx context.Context, driver sandbox.Driver, system, base string) (err error) {
	var release undo.Stack
	defer func() { err = errors.Join(err, release.Run()) }()
	tenant, err := network.NewTenant(&network.Addresses{FirstUID: driver.Info().FirstUID})
	if err != nil {
		return err
	}
	release.Push(tenant.Close)
	link, err := tenant.NewLink(driver.Info().Link)
	if err != nil {
		return err
	}
	release.Push(link.Close)
	machine, err := driver.New(ctx, "probe", link.Link)
	if err != nil {
		return err
	}
	release.Push(machine.Destroy)
	spec := sandbox.Spec{System: system, Layers: []string{base}, Limits: sandbox.Limits{MemoryMB: 128, CPUs: 1, Processes: 16, DiskMB: 16}}
	if err := machine.Boot(ctx, spec); err != nil {
		return err
	}
	return guest.NewClient(machine.Dial).Setup(ctx, spec)
}
