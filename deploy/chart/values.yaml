image:
  # Where you pushed the image. A released chart names its own.
  repository: poolkeeper
  # Defaults to the chart's appVersion.
  tag: ""
  # sha256:... Wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Names the load balancers and pools in Azure. When taking over a cluster, it must equal the old --cluster-name.
clusterName: kubernetes
# Serve only Services of this class, beside another controller manager. No node controller runs.
loadBalancerClass: ""

# azure.json: a Secret in the release's namespace if one is named, or else a file on the node.
cloudConfig:
  hostPath: /etc/kubernetes/azure.json
  secretName: ""
  secretKey: cloud-config

# Sign in with the ServiceAccount's token. Needs no webhook.
workloadIdentity:
  enabled: false
  clientId: ""
  # Defaults to the one in azure.json.
  tenantId: ""

# The ServiceAccount gets only the rights that these need.
controllers:
  services: true
  # Deletes Nodes whose machine is gone, and taints those that are stopped.
  nodeLifecycle: true
  # For clusters without cloud-node-manager.
  nodeInitialization: false
  # Gives each Node its pod range out of clusterCIDRs.
  podCIDRs: false
  # Keeps a route to each Node's pod range.
  routes: false
# The pod network, one range for each IP family. Needed for podCIDRs and routes.
clusterCIDRs: []
# Install although the cluster's present controller manager gives pod ranges or routes and this release will not.
allowDroppedControllers: false

# PoolPolicy objects: each key is a name and each value a spec.
#   drain:
#     source: {builtin: drain}
policies: {}
# Where the controller may read what PoolPolicy objects refer to.
policySources:
  # Every ConfigMap in these namespaces.
  configMapNamespaces: [kube-system]
  # Each as {name, namespace}. Those that `policies` names need not be listed.
  pullSecrets: []

# HTTPS port for /healthz, /readyz and /metrics. With host networking it must be free on the node.
port: 10268
logging:
  format: text
  verbosity: 2
# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# No two replicas share a node, so use 1 if only one node matches nodeSelector.
replicas: 2
# The CNI may be waiting for this controller.
hostNetwork: true
priorityClassName: system-cluster-critical
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/not-ready, operator: Exists}
  - {key: node.kubernetes.io/network-unavailable, operator: Exists}
  - {key: CriticalAddonsOnly, operator: Exists}
# Replaces the rule that keeps replicas apart.
affinity: {}
resources:
  requests: {cpu: 50m, memory: 128Mi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
podLabels: {}
podAnnotations: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
