# The images are REGISTRY/operator:TAG, and REGISTRY/runner with the tags TAG-slim, TAG-cpu and TAG.
image:
  registry: evalrun
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

operator:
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
  images: {slim: "", cpu: "", vllm: ""}
  # As [{name: NAME}]. The Secrets must exist in each run's namespace.
  imagePullSecrets: []
  # For a stage that sets no resources.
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
