# Set `allow`, `catalogs`, or both. docs/deploying.md has examples.

# The prefixes under which files may be read, such as s3://lake/warehouse.
# With only `catalogs` set, clients can read whatever the pods can.
allow: []

# These four are the tables of the configuration file (docs/configuration.md). They are stored in a Secret.
catalogs: {}  # prod: {uri: https://catalog.example.com, warehouse: lake}
stores: {}    # s3://lake: {region: eu-west-1}
tokens: {}    # alice: {secret: ..., prefixes: [s3://lake/a]}
tuning: {}    # batch_rows: 8192

image:
  repository: scanfleet
  tag: ""     # Default: the chart's appVersion.
  digest: ""  # Wins over the tag.
  pullPolicy: IfNotPresent
imagePullSecrets: []

fullnameOverride: ""
clusterDomain: cluster.local

auth:
  # Without a Secret of yours, the chart generates both tokens and keeps them across upgrades.
  existingSecret: ""
  tokenKey: token                 # A client token with all rights.
  clusterTokenKey: cluster-token  # What coordinators and workers show each other.

tls:
  # For gRPC, from clients and between members.
  enabled: false
  # Holds tls.crt, tls.key and ca.crt. Without it, the chart generates a certificate.
  existingSecret: ""
  # More names for a generated certificate.
  extraNames: []

# How long a stopping pod lets its scans finish before they move to another pod.
drainSeconds: 25
# Must cover the drain, a coordinator's 5 seconds of leaving the Service, and 5 seconds to exit.
terminationGracePeriodSeconds: 40

log:
  format: json
  level: info
# An OTLP/gRPC collector for traces, such as http://otel-collector:4317.
otlpEndpoint: ""

# For coordinators and workers alike.
extraEnv: []
extraEnvFrom: []
extraVolumes: []
extraVolumeMounts: []

# For every pod. These meet the restricted Pod Security profile.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

coordinator:
  replicas: 2
  # For cached plans. Keep it well under the memory limit.
  planMemory: 1GiB
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 2Gi}
  # In the disruption budget, which is left out for a single replica.
  maxUnavailable: 1
  serviceAccount:
    create: true
    name: ""
    annotations: {}
  extraEnv: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}  # Default: prefer a node to each pod.
  priorityClassName: ""

worker:
  replicas: 2
  # A worker takes its threads and its memory budget from the limits.
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {cpu: 2, memory: 2Gi}
  maxUnavailable: 1
  serviceAccount:
    create: true
    name: ""
    annotations: {}
  extraEnv: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  autoscaling:
    # none, hpa (on CPU) or keda (on the backlog).
    mode: none
    minReplicas: 1
    maxReplicas: 10
    # A new worker's cache is cold, so shrink slowly.
    scaleDownSeconds: 300
    hpa:
      cpuPerWorker: 1500m
    keda:
      prometheusUrl: ""
      backlogPerWorker: 64
      # The name of a TriggerAuthentication, if Prometheus needs one.
      authenticationRef: ""

etcd:
  # The URLs of your own etcd. Without any, the chart runs one.
  endpoints: []
  prefix: ""  # Default: /scanfleet/NAMESPACE/NAME.
  tls:
    # Holds ca.crt, tls.crt and tls.key. The bundled etcd always demands a certificate, by default a generated one.
    existingSecret: ""
    # Turn off for an etcd of your own whose Secret holds only ca.crt.
    clientCertificate: true
  auth:
    # A user of your own etcd.
    existingSecret: ""
    usernameKey: username
    passwordKey: password
  # The rest is for the bundled etcd. Its replicas and storage are fixed at installation.
  replicas: 3
  image:
    repository: quay.io/coreos/etcd
    tag: v3.6.5
    digest: ""
    pullPolicy: IfNotPresent
  storage:
    size: 4Gi
    className: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

service:
  type: ClusterIP
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  # Tell the controller that the backend speaks gRPC.
  annotations: {}
  tlsSecret: ""

networkPolicy:
  enabled: false
  # Who may reach the coordinators. Default: the pods of this namespace.
  clients:
    - podSelector: {}
  # Whether clients may reach workers too, for direct scans.
  directScans: true
  # Who may scrape metrics.
  monitoring: []

monitoring:
  serviceMonitor:
    enabled: false
    interval: 15s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

test:
  # A table whose rows `helm test` also counts.
  table: ""
