package spec

import (
	"encoding/base64"
	"slices"

	"bulkhead/internal/fault"
	"bulkhead/runtime/sandbox"
	"bulkhead/servers/install"
)

// SourceWasm is a WASI module that speaks MCP on its standard input and output.
const SourceWasm = "wasm"

// Module returns a module that was uploaded, decoded and checked.
func (s Source) Module() ([]byte, error) {
	const field = "source.module_base64"
	module, err := base64.StdEncoding.DecodeString(s.ModuleBase64)
	if err != nil {
		return nil, fault.BadField(field, "source.module_base64 is not standard base64: %v.", err)
	}
	if err := install.CheckModule(module); err != nil {
		return nil, fault.BadField(field, "The module %v.", err)
	}
	return module, nil
}

func (s Source) validateWasm() error {
	switch {
	case (s.Image == "") == (s.ModuleBase64 == ""):
		return fault.BadField("source.module_base64", "A module needs either source.image or its content in source.module_base64.")
	case s.Image != "":
		return s.validateImage()
	case s.Login != "":
		return fault.BadField("source.login", "A login is for the registry of an image, and this module is uploaded.")
	}
	_, err := s.Module()
	return err
}

func (d Definition) validateWasm() error {
	switch {
	case d.Source.Type != SourceWasm:
	case d.Transport.Type != TransportStdio:
		return fault.BadField("transport.type", `A module has no network, so it speaks "stdio".`)
	case len(d.Egress.Allow) > 0:
		return fault.BadField("egress.allow", "A module has no network, so no host can be allowed.")
	case len(d.Previews) > 0:
		return fault.BadField("previews", "A module has no network, so it has no port to publish.")
	case slices.ContainsFunc(d.Secrets, func(b Binding) bool { return b.File != "" }):
		return fault.BadField("secrets", "A module sees only its mounts and its data folder, so give it a secret in a variable or an argument.")
	}
	return nil
}

// MayRunAlone is sandbox.Template's, for a definition that has not been built.
func (d Definition) MayRunAlone() bool {
	t := sandbox.Template{Runtime: Runtime(d.Source.Type), PerCall: d.Isolation == IsolationCall, DataMB: d.Data.Size()}
	for _, mount := range d.Mounts {
		t.Mounts = append(t.Mounts, sandbox.Mount{Writable: mount.Writable})
	}
	return t.MayRunAlone()
}
