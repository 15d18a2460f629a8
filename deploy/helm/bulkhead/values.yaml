# You must set image.tag, domain and store.url, and make the Secret that existingSecret names.

image:
  # `make image` builds the image. Push it to a registry that your nodes can reach.
  repository: bulkhead
  tag: ""
  pullPolicy: IfNotPresent
  # The names of Secrets that hold the registry's credentials.
  pullSecrets: []

# The dashboard's host name. Each server and each preview gets a name under it.
domain: ""
# Whether people reach the domain over TLS, which your ingress or gateway ends.
https: true
# The CIDRs of your ingress or gateway, whose X-Forwarded-For is believed.
# With none, everyone shares the proxy's sign-in limits.
trustedProxies: []

# A Secret that you make before installing, with these keys:
#   database-url            postgres://USER:PASSWORD@HOST/DATABASE
#   cluster-key, store-key  Random text of 32 characters or more. Keep copies: stored data can't be read without them.
#   AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY
#                           Leave these out if the service accounts' annotations give the pods a role.
# Workers get only store-key and the two AWS keys.
existingSecret: bulkhead

store:
  # The bucket for images, snapshots and sleeping sandboxes, as s3://BUCKET/PREFIX.
  url: ""
  region: us-east-1
  # The URL of an S3 service other than Amazon's.
  endpoint: ""

# Fronts and workers prove themselves to each other with certificates from one CA.
# By default the chart makes them, good for ten years, and keeps them over upgrades. It doesn't keep the CA's key.
# To replace them, delete the Secrets RELEASE-front-tls and RELEASE-worker-tls, upgrade, and restart both roles.
#
# To bring your own, name two Secrets with tls.crt, tls.key and ca.crt, as cert-manager makes them. The fronts' certificate
# needs the DNS name front.bulkhead and the workers' worker.bulkhead, each for both server and client use.
# You must bring your own if you deploy with `helm template`, as Argo CD does, since that makes new ones each time.
clusterTLS:
  frontSecret: ""
  workerSecret: ""

# How long calls in flight have to finish when a pod stops.
drainSeconds: 30

# Fronts serve the dashboard, the API and MCP. They keep nothing on disk, and need no privileges.
# The migration Job takes its resources, variables, volumes and nodes from here too. It runs before the chart's other
# objects exist, so it uses the namespace's default service account unless serviceAccount.name is set.
front:
  replicas: 2
  resources:
    requests:
      cpu: 250m
      memory: 512Mi
  serviceAccount:
    # The name of an existing service account. With none, the chart makes RELEASE-front.
    name: ""
    annotations: {}
  # Each flag has a variable: --log-format is BULKHEAD_LOG_FORMAT.
  extraEnv: []
  extraEnvFrom: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Workers run the sandboxes. They are privileged, so the namespace must allow that, and nodes of their own are best.
worker:
  # This is ignored while autoscaling is enabled.
  replicas: 2
  # One of auto, firecracker and gvisor. A privileged pod sees its node's /dev/kvm, and auto uses Firecracker where that works.
  driver: auto
  # The memory that one worker's sandboxes may use.
  sandboxMemoryMB: 4096
  # Memory for the worker itself. The pod requests the sum of the two, unless resources says otherwise.
  headroomMB: 1024
  # How long a stopping worker may spend putting its sandboxes to sleep, after drainSeconds.
  sleepSeconds: 120
  resources:
    requests:
      cpu: "1"
  # Each worker's volume holds data folders, and its cache of images and snapshots.
  # Kubernetes lets no upgrade change these two, and keeps the volumes when the release is removed.
  persistence:
    size: 50Gi
    # With none, the cluster's default class is used.
    storageClass: ""
  # This needs a metrics adapter that serves the fronts' bulkhead_sandbox_memory_bytes as an External metric.
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    # The share of sandboxMemoryMB that the average worker should have in use.
    targetMemoryPercent: 70
    # A worker that leaves puts its sandboxes to sleep, so only one leaves in each such period of low use.
    scaleDownSeconds: 900
  serviceAccount:
    # The name of an existing service account. With none, the chart makes RELEASE-worker.
    name: ""
    annotations: {}
  # Never give workers the database's URL or the cluster key.
  extraEnv: []
  extraEnvFrom: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# The Service in front of the fronts.
service:
  # One of ClusterIP, NodePort and LoadBalancer.
  type: ClusterIP
  port: 80
  # With 0, Kubernetes picks one.
  nodePort: 0
  annotations: {}

# An Ingress for DOMAIN and *.DOMAIN.
ingress:
  enabled: false
  className: ""
  # A Secret with a certificate for both names.
  tlsSecret: ""
  # The controller must pass WebSockets and large bodies, and must not buffer or time out event streams.
  # These say so to ingress-nginx. Other controllers ignore them, and have their own.
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "86400"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "86400"

# A Gateway API route for the same names, with no time limit on a request.
httpRoute:
  enabled: false
  # The Gateways to attach to, such as [{name: public, namespace: gateways}].
  parentRefs: []
  annotations: {}

# Lets only fronts reach the workers and each other's peer port. It takes a network plugin that enforces policies.
networkPolicy:
  enabled: true
  # Who may reach the fronts' HTTP port, as a NetworkPolicy's `from`. With none, anyone may.
  # Include your ingress controller, and Prometheus if it scrapes the fronts.
  httpFrom: []

# Lets a drain of nodes take only one front and one worker at a time.
podDisruptionBudget:
  enabled: true

metrics:
  # A Secret whose key `token` is the bearer token of /metrics. With none, the chart makes and keeps RELEASE-metrics.
  # Name your own if you deploy with `helm template`.
  existingSecret: ""
  # This needs the Prometheus operator.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
