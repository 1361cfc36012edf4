image:
  # Where you pushed the image. A released chart names its own.
  repository: poolkeeper
  # Defaults to the chart's appVersion.
  tag: ""
  # Such as sha256:... It overrides the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Required. Names the load balancers and backend pools in Azure. When taking over, it is the old --cluster-name.
clusterName: ""
# Run beside another controller manager with read rights alone, and log what would change.
shadow: false
# Run `poolkeeper check` as a Job at each install and upgrade, with the controller's flags and identity.
check:
  enabled: false
  # NAMESPACE/NAME of the account whose rights it tests, if not this release's.
  serviceAccount: ""
# Serve only Services of this class, beside another controller manager. No node controller runs.
loadBalancerClass: ""

# azure.json: a Secret in the release's namespace if one is named, or else a file on the node.
cloudConfig:
  hostPath: /etc/kubernetes/azure.json
  secretName: ""
  secretKey: cloud-config
# More files or folders of the node, mounted read-only at the same path: /etc/ssl for the node's certificate authorities,
# or a certificate that azure.json names.
hostPaths: []

serviceAccount:
  # Defaults to the release's name. A federated credential names the account that it trusts.
  name: ""
  create: true
# The Lease of the controller manager that this replaces. Sharing it keeps the two from ever acting together.
lease:
  # Defaults to cloud-controller-manager, or to one of its own with loadBalancerClass.
  name: ""
  namespace: kube-system

# Authenticate with the ServiceAccount's token. Needs no webhook.
workloadIdentity:
  enabled: false
  clientId: ""
  # Defaults to the one in azure.json.
  tenantId: ""

# The ServiceAccount gets only the rights that these need.
controllers:
  services: true
  # Deletes Nodes whose VM is gone, and taints those whose VM is stopped.
  nodeLifecycle: true
  # Gives new Nodes their provider ID, addresses and labels. cloud-node-manager may run too.
  nodeInitialization: true
  # Gives each Node its podCIDR out of clusterCIDRs.
  podCIDRs: false
  # Keeps a route to each Node's podCIDR.
  routes: false
# The pod network, one range for each IP family. Needed for podCIDRs and routes.
clusterCIDRs: []
# Install although the cluster's present controller manager assigns podCIDRs or routes and this release will not.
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
port: 10278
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

# Defaults to 2 if Helm sees several Nodes that match nodeSelector, and else to 1. No two replicas share a node.
replicas: null
# The CNI may be waiting for this controller, so the pod must start without it.
hostNetwork: true
priorityClassName: system-cluster-critical
# For the control-plane label, an empty value matches any value.
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/etcd, operator: Exists}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/not-ready, operator: Exists}
  - {key: node.kubernetes.io/network-unavailable, operator: Exists}
  - {key: node.cilium.io/agent-not-ready, operator: Exists}
  - {key: CriticalAddonsOnly, operator: Exists}
# Replaces the rule that keeps replicas apart.
affinity: {}
resources:
  requests: {cpu: 50m, memory: 128Mi}
  # Two policies may compile at once, each in up to 1 GiB.
  limits: {memory: 2560Mi}
# The user defaults to root if the pod mounts files of the node, and else to 65532.
podSecurityContext:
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
