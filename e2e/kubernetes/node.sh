# The first process of a node. It starts in the cluster's folder, in namespaces
# of its own, with mounts that the host doesn't see. When it ends, the node does.
set -euo pipefail
logs=$PWD/$NODE
mkdir -p "$NODE"/{lib,log,cni,sysctl}
cd "$NODE"

mount -t proc proc /proc
echo "$NODE" >/proc/sys/kernel/hostname
mount -t tmpfs -o mode=755 run /run
mount --bind lib /var/lib
mount --bind log /var/log

# The kubelet insists on these values, which would be the whole host's. It gets ordinary files.
for setting in kernel/panic=10 kernel/panic_on_oops=1 kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000 \
	vm/overcommit_memory=1 vm/panic_on_oom=0; do
	name=${setting%=*}
	echo "${setting#*=}" >"sysctl/${name##*/}"
	mount --bind "sysctl/${name##*/}" "/proc/sys/$name"
done
mount --make-rshared /

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
	mkdir "/sys/fs/cgroup/$CGROUP"
else
	for hierarchy in /sys/fs/cgroup/*/; do mkdir -p "$hierarchy$CGROUP"; done
	for file in cpuset.cpus cpuset.mems; do cat "/sys/fs/cgroup/cpuset/$file" >"/sys/fs/cgroup/cpuset/$CGROUP/$file"; done
fi

cat >cni/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
  "type": "ptp",
  "ipam": {"type": "host-local", "dataDir": "/run/cni-addresses", "subnet": "$NODE_PODS", "routes": [{"dst": "0.0.0.0/0"}]}
}]}
END

cat >containerd.toml <<END
version = 2
# This plugin would make a folder in the host's /opt.
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE_IMAGE"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni"}
END

cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
healthzBindAddress: $NODE_IP
cgroupDriver: cgroupfs
cgroupRoot: /$CGROUP
clusterDNS: [$DNS]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
failSwapOn: false
makeIPTablesUtilChains: false
oomScoreAdj: 0
# The disk is the host's, so its being nearly full is no reason to drop images that can't be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
nodeLeaseDurationSeconds: 12
nodeStatusUpdateFrequency: 3s
END

cat >kube-proxy.yaml <<END
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: $KUBECONFIG}
mode: nftables
clusterCIDR: $ALL_PODS
oomScoreAdj: 0
# With zeros, it leaves the host's connection tracking alone.
conntrack: {maxPerCore: 0, min: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
END

containerd --config containerd.toml &>>"$logs-containerd.log" &
timeout 60 sh -c 'until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done'
kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$NODE_IP" &>>"$logs-kubelet.log" &
kube-proxy --config kube-proxy.yaml &>>"$logs-kube-proxy.log" &
wait -n
