//go:build kubernetes

package kubernetes

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"bulkhead/internal/inorder"
)

// TestTheChartAndTheRig needs no working front or worker. It runs other programs in pods like theirs.
func TestTheChartAndTheRig(t *testing.T) {
	began := time.Now()
	c := Start(t)
	step := func(name string) { t.Logf("%3.0f s  %s", time.Since(began).Seconds(), name) }
	step("the cluster is up")
	chart := slices.Concat([]string{c.Chart(), "--values=testdata/everything.yaml"}, c.Prepare("default"))
	step("the image is loaded")
	checkValues(t, c, chart)
	checkCustomResources(t, c, chart)

	for i, node := range c.Nodes {
		node.NewVolume("default", fmt.Sprint("data-b-worker-", i))
	}
	c.Helm(slices.Concat([]string{"install", "b", "--no-hooks"}, chart)...)
	c.Kubectl("get", "ingress/b-front", "horizontalpodautoscaler/b-worker", "networkpolicy/b-front", "networkpolicy/b-worker", "poddisruptionbudget/b-front", "poddisruptionbudget/b-worker")
	checkSecrets(t, c, chart)
	checkAdmission(t, c, chart)
	step("the chart is installed")

	checkPods(t, c)
	step("pods reach DNS and the stores")
	checkStoreFaults(t, c)
	step("the stores came back")
	checkNodeFaults(t, c)
	step("the node came back")
}

func checkValues(t *testing.T, c *Cluster, chart []string) {
	c.Helm(slices.Concat([]string{"lint", "--strict"}, chart)...)
	if _, err := c.TryHelm("template", c.Chart()); err == nil || !strings.Contains(err.Error(), "/domain") {
		t.Errorf("with no values: %v", err)
	}
	for bad, want := range inorder.Map(map[string]string{
		"domain=https://bulkhead.test":                  "/domain",
		"trustedProxies[0]=10.0.0.1":                    "/trustedProxies/0",
		"worker.driver=runc":                            "/worker/driver",
		"worker.sandboxMemoryMB=4Gi":                    "/worker/sandboxMemoryMB",
		"worker.replica=3":                              "'replica' not allowed",
		"worker.extraEnv[0].name=BULKHEAD_DATABASE_URL": "/worker/extraEnv/0/name",
		"worker.autoscaling.minReplicas=11":             "more than maxReplicas",
		"clusterTLS.frontSecret=only-one":               "/clusterTLS",
		"service.type=ClusterIP":                        "/service/nodePort",
		"httpRoute.enabled=true":                        "/httpRoute/parentRefs",
	}) {
		if _, err := c.TryHelm(slices.Concat([]string{"template", "--set=" + bad}, chart)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s should be refused with %q: %v", bad, want, err)
		}
	}
}

// checkCustomResources renders the parts that this cluster has no definitions for, with the operator's own Secrets.
func checkCustomResources(t *testing.T, c *Cluster, chart []string) {
	out := c.Helm(slices.Concat([]string{"template", "b", "--set=httpRoute.enabled=true,httpRoute.parentRefs[0].name=public,metrics.serviceMonitor.enabled=true",
		"--set=metrics.existingSecret=own-token,clusterTLS.frontSecret=own-front,clusterTLS.workerSecret=own-worker"}, chart)...)
	for _, want := range []string{"kind: HTTPRoute", "kind: ServiceMonitor", `"own-token"`, `"own-front"`, `"own-worker"`} {
		if !strings.Contains(out, want) {
			t.Errorf("the manifest lacks %s", want)
		}
	}
	if strings.Contains(out, "kind: Secret") {
		t.Error("the chart makes a Secret although the values name all three")
	}
}

func checkSecrets(t *testing.T, c *Cluster, chart []string) {
	read := func(name string) map[string][]byte {
		var data map[string][]byte
		c.must(json.Unmarshal([]byte(c.Kubectl("get", "secret", name, "--output=jsonpath={.data}")), &data))
		return data
	}
	for _, pair := range [][2]string{{"front", "worker"}, {"worker", "front"}} {
		own, authority := read("b-"+pair[0]+"-tls"), x509.NewCertPool()
		authority.AppendCertsFromPEM(read("b-" + pair[1] + "-tls")["ca.crt"])
		cert, err := tls.X509KeyPair(own["tls.crt"], own["tls.key"])
		c.must(err)
		for _, use := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
			options := x509.VerifyOptions{DNSName: pair[0] + ".bulkhead", Roots: authority, KeyUsages: []x509.ExtKeyUsage{use}, CurrentTime: time.Now().AddDate(9, 0, 0)}
			if _, err := cert.Leaf.Verify(options); err != nil {
				t.Errorf("a %s would refuse a %s: %v", pair[1], pair[0], err)
			}
		}
	}
	all := func() string {
		return c.Kubectl("get", "secret", "b-front-tls", "b-worker-tls", "b-metrics", "--output=jsonpath={.items[*].data}")
	}
	before := all()
	c.Helm(slices.Concat([]string{"upgrade", "b", "--no-hooks"}, chart)...)
	if all() != before {
		t.Error("an upgrade changed the certificates or the metrics token")
	}
}

type object = map[string]any

// podSpec returns the spec of the pods of a Deployment, a StatefulSet or a Job.
func podSpec(c *Cluster, manifest string) object {
	var owner struct {
		Spec struct{ Template struct{ Spec object } }
	}
	c.must(yaml.Unmarshal([]byte(manifest), &owner))
	return owner.Spec.Template.Spec
}

func frontSpec(c *Cluster) object {
	return podSpec(c, c.Kubectl("get", "deployment/b-front", "--output=yaml"))
}

// workerSpec adds the volume that the StatefulSet would.
func workerSpec(c *Cluster, claim string) object {
	spec := podSpec(c, c.Kubectl("get", "statefulset/b-worker", "--output=yaml"))
	spec["volumes"] = append(spec["volumes"].([]any), object{"name": "data", "persistentVolumeClaim": object{"claimName": claim}})
	return spec
}

func pod(c *Cluster, name string, spec object) string {
	manifest, err := json.Marshal(object{"apiVersion": "v1", "kind": "Pod", "metadata": object{"name": name, "labels": object{"run": name}}, "spec": spec})
	c.must(err)
	return string(manifest)
}

func checkAdmission(t *testing.T, c *Cluster, chart []string) {
	c.Kubectl("create", "namespace", "strict")
	c.Kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/enforce=restricted")
	for _, account := range []string{"b-front", "b-worker"} {
		c.Kubectl("create", "serviceaccount", account, "--namespace=strict")
	}
	admit := func(spec object) error {
		return c.TryApply(pod(c, "trial", spec), "--namespace=strict", "--dry-run=server")
	}
	if err := admit(frontSpec(c)); err != nil {
		t.Errorf("a front is not restricted: %v", err)
	}
	job := c.Helm(slices.Concat([]string{"template", "b", "--show-only=templates/migrate.yaml"}, chart)...)
	c.Apply(job, "--dry-run=server")
	if err := admit(podSpec(c, job)); err != nil {
		t.Errorf("the migration is not restricted: %v", err)
	}
	if err := admit(workerSpec(c, "any")); err == nil || !strings.Contains(err.Error(), "violates PodSecurity") {
		t.Errorf("a worker should violate the standard: %v", err)
	}
}

// standIn starts a pod from a role's spec that runs another command, and has no probes.
func standIn(c *Cluster, name string, spec object, command ...string) {
	container := spec["containers"].([]any)[0].(object)
	container["args"] = command
	for _, probe := range []string{"startupProbe", "livenessProbe", "readinessProbe"} {
		delete(container, probe)
	}
	delete(spec, "topologySpreadConstraints")
	c.Apply(pod(c, name, spec))
	c.Kubectl("wait", "--for=condition=Ready", "--timeout=2m", "pod/"+name)
}

func shell(c *Cluster, pod, script string) (string, error) {
	return c.TryKubectl("exec", pod, "--", "timeout", "60", "bash", "-ec", script)
}

// helloServer answers each HTTP request on port 8080. The image has Perl, for mmdebstrap.
const helloServer = `my $server = IO::Socket::INET->new(LocalPort => 8080, Listen => 8, ReuseAddr => 1) or die;
$SIG{PIPE} = "IGNORE";
while (my $client = $server->accept) {
	while (<$client>) { last if /^\r$/ }
	print $client "HTTP/1.0 200 OK\r\n\r\nhello";
}`

const claim = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: like-worker}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`

// checkPods starts the pod like-front on the first node, and like-worker on the second.
func checkPods(t *testing.T, c *Cluster) {
	front := frontSpec(c)
	front["nodeName"] = c.Nodes[0].Name
	standIn(c, "like-front", front, "sleep", "infinity")
	c.Nodes[1].NewVolume("default", "like-worker").Put("testdata/pause", "seeded/folder")
	c.Apply("---\n" + claim)
	standIn(c, "like-worker", workerSpec(c, "like-worker"), "perl", "-MIO::Socket::INET", "-e", helloServer)

	c.Await("the workers' addresses in DNS", func() error {
		want := strings.Fields(c.Kubectl("get", "pods", "--selector=app.kubernetes.io/component=worker", "--output=jsonpath={.items[*].status.podIP}"))
		out, err := shell(c, "like-front", `getent ahostsv4 "${BULKHEAD_WORKERS%:7443}" | cut -d' ' -f1 | sort -u`)
		if slices.Sort(want); err == nil && (len(want) != 2 || !slices.Equal(strings.Fields(out), want)) {
			err = fmt.Errorf("got %q, want %q", out, want)
		}
		return err
	})
	for _, check := range []struct{ pod, script, want string }{
		{"like-front", `cat $BULKHEAD_CLUSTER_CERT/tls.key`, "PRIVATE KEY"},
		{"like-front", `touch /tmp/a $BULKHEAD_DATA_DIR/a /extra/a; touch /a 2>&1 || true`, "Read-only file system"},
		{"like-front", postgresGreeting, "N"},
		{"like-worker", s3Greeting, "403"},
		{"like-worker", `cat $BULKHEAD_DATA_DIR/seeded/folder/main.go`, "package main"},
	} {
		if out, err := shell(c, check.pod, check.script); err != nil || !strings.Contains(out, check.want) {
			t.Errorf("%s in %s should print %q: %v\n%s", check.script, check.pod, check.want, err, out)
		}
	}
	if address, err := shell(c, "like-worker", `echo $BULKHEAD_LISTEN`); err != nil || address != podIP(c, "like-worker")+":7443" {
		t.Errorf("a worker would listen on %q: %v", address, err)
	}
	env := c.Kubectl("exec", "like-worker", "--", "env")
	if !strings.Contains(env, "BULKHEAD_STORE_KEY=") || strings.Contains(env, c.Postgres.URL) || strings.Contains(env, "CLUSTER_KEY") || strings.Contains(env, "METRICS_TOKEN") {
		t.Errorf("a worker's secrets should be the store's alone:\n%s", env)
	}
}

func podIP(c *Cluster, name string) string {
	return c.Kubectl("get", "pod", name, "--output=jsonpath={.status.podIP}")
}
