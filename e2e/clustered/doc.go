// Package clustered tests two fronts and two workers as plain processes, with a real PostgreSQL and a
// real S3 server. `make test-cluster` runs the same drill on Kubernetes.
package clustered
