# Every optional part of the chart that needs no custom resource.
domain: bulkhead.test
trustedProxies: [10.200.0.0/24, 10.201.0.0/16]
image:
  pullSecrets: [registry]
front: &extras
  resources: {requests: {cpu: 50m}}
  serviceAccount: {annotations: {bulkhead.test/role: store}}
  extraEnv: [{name: BULKHEAD_LOG_FORMAT, value: json}]
  extraEnvFrom: [{configMapRef: {name: settings, optional: true}}]
  extraVolumes: [{name: extra, emptyDir: {}}]
  extraVolumeMounts: [{name: extra, mountPath: /extra}]
  podAnnotations: {bulkhead.test/note: kept}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{key: sandboxes, operator: Exists}]
worker:
  <<: *extras
  driver: gvisor
  sandboxMemoryMB: 1024
  persistence: {storageClass: local}
  autoscaling: {enabled: true}
service: {type: NodePort, nodePort: 30080}
ingress: {enabled: true, className: nginx, tlsSecret: wildcard}
networkPolicy:
  httpFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}}]
