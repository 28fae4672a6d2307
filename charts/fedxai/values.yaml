# As it stands, this is a whole federation on generated data. examples/ has real ones.

image:
  repository: fedxai
  tag: ""  # the chart's appVersion
  digest: ""  # sha256:..., in place of the tag
  pullPolicy: IfNotPresent
  pullSecrets: []

# Part of every certificate's name. The same in every release of one federation.
federation: fedxai

aggregator:
  enabled: true
  address: ""  # HOST:PORT of another release's aggregator, when `enabled` is false
  hosts: []  # further names or addresses for its certificate: those that outsiders dial
  serviceNames: true  # false leaves the Service's names out of it, for a name-constrained CA
  # Also nodePort, externalTrafficPolicy, and loadBalancerIP, -Class and -SourceRanges.
  service: {type: ClusterIP, port: 8443, annotations: {}}
  # TLS passthrough for `hosts`: a TLSRoute with its `parentRefs`, or OpenShift's Route.
  route: {kind: "", parentRefs: []}
  settings: {}  # graceSeconds, patienceSeconds, roundSeconds
  storage: {size: 2Gi, className: ""}
  # With a Secret that holds a postgresql:// URL under `key`, the state is there, not on a volume.
  database: {secret: "", key: url, replicas: 2, leaseSeconds: 15}
  # On this cron schedule, add a backup to a volume claim of yours, and keep the newest few.
  backup: {schedule: "", claim: "", keep: 14}
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 2Gi}

# Each has a `name` and `data`: {claim: NAME, file: PATH}, {secret: NAME, file: KEY} or
# {database: ...}, each with a `catalogue`; or a sample.
# It may have its own `policy`, `storage`, `backup` and `resources`, over those of `clientDefaults`.
clients:
  - {name: hospital-1, data: {sample: {site: 0, sites: 3}}}
  - {name: hospital-2, data: {sample: {site: 1, sites: 3}}}
  - {name: hospital-3, data: {sample: {site: 2, sites: 3}}}

clientDefaults:
  # `epsilon` is the budget for the client's whole life.
  policy: {epsilon: 10, maxJobEpsilon: 3, requireApproval: false, allowExact: false}
  storage: {size: 1Gi, className: ""}
  backup: {schedule: "", claim: "", keep: 14}
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 2Gi}

# Members outside this release, each {name, role, ca: PEM}. The role is client unless given.
members: []

certificates:
  # job: a Job makes a CA and certificates, and a CronJob renews them.
  # cert-manager: `issuerRef` issues them. existing: you make the Secrets.
  mode: job
  days: 90
  schedule: "17 3 * * *"
  issuerRef: {}

# For `--set-file`, never for a values file: they fill the Secrets RELEASE-ca and RELEASE-database.
ca: {crt: "", key: ""}
databasePassword: ""

# Train a model at install. Only ever on the sample: real budgets are not spent unasked.
firstJob: true

# On this cron schedule, create a TrainingJob with this spec.
retraining:
  schedule: ""
  spec: {promote: IfNotWorse}

# A pod beside the aggregator that holds the operator's key, for `kubectl exec ... fedxai job`.
operator:
  enabled: true

# HTTP predictions from the model that is promoted under `modelName`.
serve:
  enabled: false
  replicas: 1
  modelName: default
  storage: {size: 1Gi, className: ""}  # each pod's copy, for when the aggregator is down
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}

# The lists of peers are NetworkPolicy peers, and an empty one means anywhere. Policies see the
# port behind a Service, which differs between distributions.
networkPolicy:
  enabled: true
  dnsPorts: [53, 5353]
  apiServer: []
  apiServerPorts: [443, 6443, 8443, 16443]
  database: []  # for the aggregator and the clients that use one
  databasePorts: [5432]
  aggregator: []  # outside members' addresses, or that of another release's aggregator
  metrics: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  serve: [{podSelector: {}}]
  extraEgress: []  # further egress rules for every pod, such as one to a proxy

monitoring:
  serviceMonitor: false
  prometheusRule: false
  labels: {}  # on those two; kube-prometheus-stack wants `release: ITS-RELEASE`
  runbookUrl: ""  # where you publish docs/runbook.md, for the alerts' links
  dashboards: false  # a ConfigMap for Grafana's sidecar

# For every pod. `aggregator`, `serve` and each client may have a `pods` of their own, over this.
pods:
  securityContext: {runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532}
  labels: {}
  annotations: {}
  env: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  volumes: []
  volumeMounts: []
