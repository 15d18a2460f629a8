package instance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"bulkhead/internal/testport"

	dto "github.com/prometheus/client_model/go"
)

// ClusterOptions say how to run fronts and workers as plain processes.
type ClusterOptions struct {
	Binary string
	// Dir is an empty folder for the certificates and each process's data folder.
	Dir string
	// Store is the bucket's URL, and AWS the variables that reach it.
	DatabaseURL, Store string
	AWS                []string
	Fronts, Workers    int
	// OwnWorkers are the addresses of further workers, which the caller runs with WorkerCert.
	OwnWorkers []string
	// Args go to both roles.
	Args, FrontArgs, WorkerArgs []string
}

// Cluster is some fronts and workers, behind a load balancer. A process that is started again has the same address and data folder.
type Cluster struct {
	*Balancer
	// Commands runs an operator's commands, such as CreateTenant. It is no process.
	Commands *Instance
	// Each has its Options from the start, and is a process once it has been started.
	Fronts, Workers []*Instance
	// WorkerCert is the folder with the workers' certificate.
	WorkerCert string
	// StoreKey seals what is in the bucket, and its descriptions in the database.
	StoreKey string

	ownWorkers   int
	metricsToken string
}

// NewCluster starts only the load balancer, so that the caller can fill the data folders or restore a backup.
func NewCluster(ctx context.Context, o ClusterOptions) (_ *Cluster, err error) {
	if err := WriteCertificates(filepath.Join(o.Dir, "certs")); err != nil {
		return nil, err
	}
	c := &Cluster{WorkerCert: filepath.Join(o.Dir, "certs", Worker), StoreKey: rand.Text() + rand.Text(), ownWorkers: len(o.OwnWorkers), metricsToken: rand.Text()}
	workerEnv := append([]string{"BULKHEAD_STORE=" + o.Store, "BULKHEAD_STORE_KEY=" + c.StoreKey}, o.AWS...)
	frontEnv := append([]string{"BULKHEAD_DATABASE_URL=" + o.DatabaseURL, "BULKHEAD_CLUSTER_KEY=" + rand.Text() + rand.Text(), "BULKHEAD_METRICS_TOKEN=" + c.metricsToken}, workerEnv...)
	member := func(role string, number int, env, args []string) *Instance {
		name, address := fmt.Sprint(role, "-", number), testport.FreeAddress()
		return &Instance{URL: address, Options: Options{
			Binary: o.Binary, Command: role, DataDir: filepath.Join(o.Dir, name), ServeArgs: slices.Concat([]string{"--listen", address}, o.Args, args),
			Env: append([]string{"BULKHEAD_NODE_NAME=" + name, "BULKHEAD_CLUSTER_CERT=" + filepath.Join(o.Dir, "certs", role)}, env...),
		}}
	}
	var addresses []string
	for number := range o.Workers {
		c.Workers = append(c.Workers, member(Worker, number, workerEnv, o.WorkerArgs))
		addresses = append(addresses, c.Workers[number].URL)
	}
	frontEnv = append(frontEnv, "BULKHEAD_WORKERS="+strings.Join(append(addresses, o.OwnWorkers...), ","))
	var backends []Dial
	for number := range o.Fronts {
		front := member(Front, number, frontEnv, append([]string{"--peer-listen", testport.FreeAddress()}, o.FrontArgs...))
		address := front.URL
		c.Fronts, backends = append(c.Fronts, front), append(backends, func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		})
	}
	if c.Balancer, err = Balance(ctx, backends...); err != nil {
		return nil, err
	}
	c.Commands = &Instance{URL: c.URL, Options: Options{Binary: o.Binary, DataDir: filepath.Join(o.Dir, "commands"), Env: c.Fronts[0].Env}}
	return c, nil
}

// Start starts each process that is not running, and waits until the cluster is whole.
func (c *Cluster) Start(ctx context.Context) error {
	for _, group := range [][]*Instance{c.Workers, c.Fronts} {
		for i, old := range group {
			if !old.Running() {
				started, err := Start(ctx, old.Options)
				if err != nil {
					return err
				}
				group[i], started.before = started, old.Output()
			}
		}
	}
	var last error
	if Until(ctx, func() (bool, error) { last = c.whole(ctx); return last == nil, nil }) != nil {
		return last
	}
	return nil
}

// whole returns nil once the fronts have even shares of the shards, and all workers are up.
func (c *Cluster) whole(ctx context.Context) error {
	var shares []int
	var shards, up int
	for _, front := range c.Fronts {
		metrics, err := c.Metrics(ctx, front)
		if err != nil {
			return err
		}
		share := Sum(metrics["bulkhead_shards"])
		shares, shards, up = append(shares, share), shards+share, up+Sum(metrics["bulkhead_workers"], "up")
	}
	if shards != 8 || slices.Max(shares)-slices.Min(shares) > 1 || up != len(c.Workers)+c.ownWorkers {
		return fmt.Errorf("the fronts have %v shards, and %d workers are up", shares, up)
	}
	return nil
}

// Metrics reads one front's.
func (c *Cluster) Metrics(ctx context.Context, front *Instance) (map[string]*dto.MetricFamily, error) {
	return ReadMetrics(ctx, front.URL, c.metricsToken)
}

// FrontOf returns the front that has a tenant, and another. It waits for there to be one.
func (c *Cluster) FrontOf(ctx context.Context, slug string) (owner, other *Instance, err error) {
	err = Until(ctx, func() (bool, error) {
		for i, front := range c.Fronts {
			if metrics, _ := c.Metrics(ctx, front); Sum(metrics["bulkhead_tenant_info"], slug) > 0 { // It may be stopped.
				owner, other = front, c.Fronts[(i+1)%len(c.Fronts)]
			}
		}
		return owner != nil, nil
	})
	return owner, other, err
}

// Rejoin is Open for a session that the caller has written to a cluster's database.
func Rejoin(url, key, session string) *Light { return &Light{URL: url, Key: key, session: session} }

// Stop stops the workers, which need a front to drain, and then the fronts.
func (c *Cluster) Stop() (err error) {
	HangUp() // A front would wait for those connections.
	for _, process := range slices.Concat(c.Workers, c.Fronts) {
		if process.Running() {
			err = errors.Join(err, process.Terminate())
		}
	}
	return err
}

// Output is all that the processes have printed.
func (c *Cluster) Output() string {
	var all strings.Builder
	for _, process := range slices.Concat(c.Fronts, c.Workers) {
		all.WriteString("== " + filepath.Base(process.DataDir) + "\n" + process.Output())
	}
	return all.String()
}
