package install

import (
	"context"
	"fmt"
	"maps"

	"bulkhead/runtime/sandbox"
)

// TemplateRequest asks for the layer of a template of the sandbox API. All is installed as root, for every user.
type TemplateRequest struct {
	// Pip and NPM are packages as those programs take them.
	Pip, NPM []string
	// Run are lines for bash, which get Env.
	Run []string
	Env map[string]string
}

// Template installs it on the job's system layer. Nothing of it is locked: it is what those commands make today.
func (in *Installer) Template(ctx context.Context, job Job, request TemplateRequest) (Result, error) {
	shop, err := in.open(ctx, job, nil, map[string]string{"HOME": "/root", "PATH": sandbox.ToolsPath})
	if err != nil {
		return Result{}, err
	}
	defer shop.close()
	shop.root, shop.dir = true, sandbox.WorkDir
	if err := shop.reachRegistries(ctx); err != nil {
		return Result{}, err
	}
	maps.Copy(shop.env, request.Env)
	for _, packages := range []struct {
		title          string
		install, names []string
	}{{"Python", []string{"pip", "install", "--"}, request.Pip}, {"npm", []string{"npm", "install", "--global", "--"}, request.NPM}} {
		if len(packages.names) > 0 {
			job.Step("Installing the %s packages", packages.title)
			if _, err := shop.run(ctx, "Installing the "+packages.title+" packages", append(packages.install, packages.names...)...); err != nil {
				return Result{}, err
			}
		}
	}
	for i, command := range request.Run {
		job.Step("Running: %.200s", command)
		if _, err := shop.run(ctx, fmt.Sprintf("Command %d of run, %.100q,", i+1, command), "bash", "-ec", command); err != nil {
			return Result{}, err
		}
	}
	return shop.save(ctx, Result{SystemLayer: job.Setup.System})
}
