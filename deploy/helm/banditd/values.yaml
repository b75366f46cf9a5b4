image:
  # Build the Dockerfile and push it to a registry of your own.
  repository: banditd
  # The chart's appVersion, if empty. Quote a tag such as "1.10" or "0123", which YAML reads as another number.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
  # The KERNEL_CPU that the image was built with, if any, such as x86-64-v3.
  kernelCpu: ""

# An existing Secret with BANDITD_REDIS_URL, and BANDITD_API_KEY and BANDITD_ADMIN_KEY unless a keys file replaces them.
secret: banditd
# An existing Secret whose entry keys.toml is the keys file. A change to it needs no restart.
# With it, /metrics takes a key on deciders and learners alike.
keysSecret: ""

# Any other setting of `banditd serve`, such as retention_seconds: 600.
settings: {}
# The text of a config file, whose bandits are created if they are missing.
config: ""

decider:
  # null leaves the number to an autoscaler.
  replicas: 2
  port: 8000
  # How long a stopping pod goes on answering, while the cluster takes it out of the Service.
  drainSeconds: 10
  # For the disruption budget.
  maxUnavailable: 1
  resources:
    requests: {cpu: "1", memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

learner:
  replicas: 1
  # For probes and metrics only.
  port: 8001
  resources:
    requests: {cpu: "1", memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

service:
  type: ClusterIP
  port: 8000
  annotations: {}
  # PreferDualStack gives it an address of each family, where the cluster has both. The pods listen on both.
  ipFamilyPolicy: ""

# For the Prometheus Operator. With keysSecret, it sends that Secret's entry metrics-key: a caller key for "*".
podMonitor:
  enabled: false
  # Those by which your Prometheus selects its monitors.
  labels: {}

podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
# For such things as the certificate of Redis's authority.
extraVolumes: []
extraVolumeMounts: []
