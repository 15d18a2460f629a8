package kubernetes

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"syscall"
)

// Every part and the test share one administrator's token. The API server signs its own certificate.
const kubeconfig = `apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://%s:6443", certificate-authority: certificates/apiserver.crt}}]
users: [{name: test, user: {token: %s}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
`

const corefile = `cluster.local {
	bind %s
	errors
	kubernetes cluster.local {
		kubeconfig %s test
	}
}
`

func (c *Cluster) startControlPlane() {
	c.t.Helper()
	start := func(program string, args ...string) *process {
		p := c.launch(c.hub, program, syscall.SysProcAttr{}, append([]string{c.tool(program)}, args...)...)
		c.t.Cleanup(p.kill)
		return p
	}
	token := rand.Text()
	config := c.write("kubeconfig", fmt.Sprintf(kubeconfig, hubIP, token))
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	c.must(err)
	signer := c.write("accounts.key", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))

	start("etcd", "--data-dir=etcd", "--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379")
	api := start("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--advertise-address="+hubIP, "--cert-dir=certificates",
		"--token-auth-file="+c.write("tokens.csv", token+",admin,admin,system:masters\n"), "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-key-file="+signer, "--service-account-signing-key-file="+signer,
		"--service-cluster-ip-range="+serviceRange, "--allow-privileged", "--kubelet-preferred-address-types=InternalIP")
	c.awaitProcess(api, func() error {
		_, err := c.TryKubectl("get", "--raw=/readyz")
		return err
	})
	start("kube-controller-manager", "--kubeconfig="+config, "--leader-elect=false", "--secure-port=0", "--flex-volume-plugin-dir="+c.path("plugins"),
		"--service-account-private-key-file="+signer, "--root-ca-file=certificates/apiserver.crt", "--node-monitor-grace-period=20s", "--node-monitor-period=2s")
	start("kube-scheduler", "--kubeconfig="+config, "--leader-elect=false", "--secure-port=0")
	start("coredns", "-conf", c.write("Corefile", fmt.Sprintf(corefile, hubIP, config)))
}
