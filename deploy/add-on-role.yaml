# What poolkeeper uses beyond the role of the Azure cloud controller manager, for a swap of the image alone.
# Change the subjects if that controller manager runs under another ServiceAccount.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poolkeeper-add-on
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [poolkeeper.io], resources: [poolpolicies], verbs: [list, watch]}
  - {apiGroups: [poolkeeper.io], resources: [poolpolicies/status], verbs: [patch]}
  - {apiGroups: [poolkeeper.io], resources: [poolpolicyparts], verbs: [get, create, deletecollection]}
  # To answer `poolkeeper explain`, `plan`, `pools` and `snapshot`.
  - {apiGroups: [poolkeeper.io], resources: [snapshotrequests], verbs: [list, watch, delete]}
  - {apiGroups: [poolkeeper.io], resources: [snapshotrequests/status], verbs: [patch]}
  # To check who asks for /metrics.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: poolkeeper-add-on
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: poolkeeper-add-on}
subjects:
  - {kind: ServiceAccount, name: cloud-controller-manager, namespace: kube-system}
---
# For policies that are kept in ConfigMaps.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: poolkeeper-add-on
  namespace: kube-system
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: poolkeeper-add-on
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: poolkeeper-add-on}
subjects:
  - {kind: ServiceAccount, name: cloud-controller-manager, namespace: kube-system}
