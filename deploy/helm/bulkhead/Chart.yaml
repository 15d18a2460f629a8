apiVersion: v2
name: bulkhead
description: Hosts MCP servers in gVisor and Firecracker sandboxes, for many tenants
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
