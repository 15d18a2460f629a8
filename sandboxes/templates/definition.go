package templates

import (
	"cmp"
	"slices"
	"strings"

	"bulkhead/internal/fault"
	"bulkhead/internal/netrule"
	"bulkhead/internal/plaintext"
	"bulkhead/sandboxes/ondemand"
	"bulkhead/secrets"
	"bulkhead/servers/install"
	"bulkhead/servers/spec"
	"bulkhead/tenants"
)

// Limits on templates.
const (
	MaxTemplates = 100
	maxItems     = 200
	maxItemBytes = 32 << 10
)

// Definition says what a template's sandboxes start with. It is a stored format.
type Definition struct {
	Name string `json:"name"`
	// Image is an OCI image to use in place of the base image, and Login names the secret for its registry.
	Image string `json:"image,omitempty"`
	Login string `json:"login,omitempty"`
	// Apt, Pip and NPM are installed on the base image, in that order, and then Run's lines are run.
	Apt []string `json:"apt,omitempty"`
	Pip []string `json:"pip,omitempty"`
	NPM []string `json:"npm,omitempty"`
	Run []string `json:"run,omitempty"`
	// Allow is what the build may reach beside the package registries.
	Allow []string `json:"allow,omitempty"`
	// Env is for the build, and for every command of its sandboxes.
	Env    map[string]string `json:"env,omitempty"`
	Limits ondemand.Limits   `json:"limits"`
	// Warm is how many copies are kept ready. It is 1 if it is not given and the plan has room.
	Warm *int `json:"warm"`
}

func (d Definition) validate() error {
	if err := cmp.Or(tenants.CheckName("name", d.Name), ondemand.CheckEnv(d.Env), spec.CheckApt("apt", d.Apt)); err != nil {
		return err
	}
	for _, list := range []struct {
		field string
		items []string
	}{{"pip", d.Pip}, {"npm", d.NPM}, {"run", d.Run}, {"allow", d.Allow}} {
		if len(list.items) > maxItems || slices.ContainsFunc(list.items, func(item string) bool {
			return strings.TrimSpace(item) == "" || len(item) > maxItemBytes || !plaintext.IsText(item)
		}) {
			return fault.BadField(list.field, "%s may have %d entries. Each must be text of at most %d KiB, and not empty.", list.field, maxItems, maxItemBytes>>10)
		}
	}
	for _, rule := range d.Allow {
		if _, err := netrule.Parse(rule); err != nil {
			return fault.BadField("allow", "The rule %.300q %v.", rule, err)
		}
	}
	switch {
	case d.Name == ondemand.BaseTemplate:
		return fault.BadField("name", "The template %q is built in. Choose another name.", d.Name)
	case d.Warm != nil && (*d.Warm < 0 || *d.Warm > spec.MaxWarm):
		return fault.BadField("warm", "warm must be between 0 and %d.", spec.MaxWarm)
	case d.Image != "" && !install.CheckImage(d.Image):
		return fault.BadField("image", "%.200q is not the name of an image, such as python:3.13-slim.", d.Image)
	case d.Image != "" && len(d.Apt)+len(d.Pip)+len(d.NPM)+len(d.Run)+len(d.Allow) > 0:
		return fault.BadField("image", "An image is used as it is. Put what it needs in the image, or leave image out to install on the base image.")
	case d.Login != "" && d.Image == "":
		return fault.BadField("login", "login is for the registry of an image.")
	case d.Login != "":
		return secrets.CheckName("login", d.Login)
	}
	return nil
}
