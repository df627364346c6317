# The images are REGISTRY/operator:TAG, and REGISTRY/runner with the tags TAG-slim, TAG-cpu, TAG-rocm and TAG.
image:
  registry: evalrun
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# Serve only the release's namespace, with a Role in place of a ClusterRole.
namespaced: false

# What a manifest need not state: output, storage, pod, gpu, queue, weightCache, hubMirror, proxy and caBundle.
# See docs/cluster/setup.md.
defaults: {}
# The same by namespace. A setting here replaces the one above, and null removes it.
namespaceDefaults: {}

# What a run may ask for. null allows all, and a name may hold * and ?.
limits:
  # In place of the chart's own images.
  images: null
  # A run that names none has "default".
  serviceAccounts: null
  endpointHosts: null
  webhookHosts: null
  # Names of DRA claims and their templates. With maxGpus set, null allows none.
  resourceClaims: null
  # Of one stage of one run, over all its shards.
  maxGpus: null
  # The most that the operator requests for a model, as {cpu: 8, memory: 64Gi, ephemeral-storage: 500Gi}.
  # 0 requests nothing. What a run states itself is not bound by this.
  sizedRequests: null

# Roles evalrun-viewer and evalrun-editor, for you to bind.
roles:
  create: true
  # Add them to Kubernetes' own view, edit and admin. Whoever has edit can already create Jobs.
  aggregate: true

networkPolicy:
  enabled: true
  # Peers that may reach the operator's metrics, and the viewer. Empty: all.
  metricsFrom: []
  viewerFrom: []
  # Runner pods in these namespaces take no connections.
  runnerNamespaces: []
  # Egress rules for them. null allows all.
  runnerEgress: null

viewer:
  enabled: false
  # The runs' output.uri.
  uri: ""
  # A Secret whose key `token` holds 16 characters or more.
  tokenSecret: ""
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Votes need the right to write.
  storageSecret: ""
  # The names that browsers reach it by, such as an Ingress's.
  hosts: []
  # For the playground: a model, and the endpoint that serves it. It then runs on the cpu image.
  model: ""
  endpoint: ""
  port: 8765
  serviceAccountName: ""
  env: []
  resources:
    requests: {cpu: 100m, memory: 512Mi}

operator:
  # One holds a Lease and acts. The others stand by.
  replicas: 1
  # A whole image name, in place of the one above.
  image: ""
  imagePullSecrets: []
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 512Mi}
  podSecurityContext: {runAsUser: 2000}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# What the pods of a run get, unless the run says otherwise.
runner:
  # Whole image names, in place of those above.
  images: {slim: "", cpu: "", vllm: "", rocm: ""}
  # As [{name: NAME}]. The Secrets must exist in each run's namespace.
  imagePullSecrets: []
  # Each request is for a stage that does not name that resource; limits are for one that names none.
  resources:
    requests: {cpu: 250m, memory: 512Mi}
  # fsGroup makes a cache volume writable. Where the cluster assigns ids, set these to null.
  podSecurityContext: {runAsUser: 2000, fsGroup: 2000, fsGroupChangePolicy: OnRootMismatch}

crds:
  install: true

metrics:
  port: 8080
  serviceMonitor:
    # Needs the Prometheus Operator's CRDs.
    enabled: false
    interval: 30s
    labels: {}
  # A PrometheusRule. It needs the same CRDs, and the labels that your Prometheus selects rules by.
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar, which finds it by its label.
  dashboards:
    enabled: false
    # Default: the release's.
    namespace: ""
    labels: {grafana_dashboard: "1"}
    annotations: {}
