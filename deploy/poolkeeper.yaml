# Generated from deploy/chart by `POOLKEEPER_UPDATE=1 cargo xtask test generated`.
---
# Source: poolkeeper/crds/poolpolicy.yaml
# Generated from host/src/cluster by `POOLKEEPER_UPDATE=1 cargo xtask test generated`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: poolpolicies.poolkeeper.io
spec:
  group: poolkeeper.io
  names:
    kind: PoolPolicy
    plural: poolpolicies
    shortNames:
    - pp
    singular: poolpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .spec.order
      name: Order
      type: integer
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: State
      type: string
    - jsonPath: .status.conditions[?(@.type=='Frozen')].status
      name: Frozen
      type: string
    - jsonPath: .status.changes.joins
      name: Joins
      type: integer
    - jsonPath: .status.changes.leaves
      name: Leaves
      type: integer
    - jsonPath: .status.changes.held
      name: Held
      type: integer
    - jsonPath: .status.changes.moves
      name: Moves
      type: integer
    - jsonPath: .status.conditions[?(@.type=='Applied')].status
      name: Applied
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.digest
      name: Digest
      priority: 1
      type: string
    - jsonPath: .status.lastError.message
      name: Last error
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Wasm policy that decides which nodes serve which load balancer pools.
        properties:
          spec:
            description: Where the policy comes from, and how it runs.
            properties:
              allow:
                default:
                  cutEgress: false
                  excludeMajority: false
                description: What this policy may do that a guard rail would otherwise hold back.
                properties:
                  closeMajority:
                    description: It may close more than half of the Services.
                    type: boolean
                  cutEgress:
                    default: false
                    description: It may take a node out of a pool that is its way to the internet.
                    type: boolean
                  emptyPool:
                    description: It may take the last members out of a pool, which closes the pool's Services.
                    type: boolean
                  excludeMajority:
                    default: false
                    description: It may keep more than half of the Ready nodes out of a shared pool.
                    type: boolean
                type: object
              mode:
                default: enforce
                description: "`monitor` changes nothing, and reports in the status what `enforce` would change."
                enum:
                - enforce
                - monitor
                type: string
              order:
                default: 0
                description: >-
                  Policies run after the controller's flags, by order and then by name. A later
                  one overrides an earlier one.
                format: int32
                maximum: 1000000.0
                minimum: -1000000.0
                type: integer
              replaces:
                description: >-
                  In monitor mode, the policy that this is the next version of. The status then
                  says what the upgrade would change.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              scope:
                description: "What the policy governs: none of a kind that is left out. Without a scope it governs everything."
                nullable: true
                properties:
                  pools:
                    description: The pools whose members it may choose. One must meet every key that is given.
                    nullable: true
                    properties:
                      internal:
                        description: true for the pools of internal load balancers, false for those of public ones.
                        nullable: true
                        type: boolean
                      kinds:
                        items:
                          enum:
                          - shared
                          - named
                          - per-service
                          type: string
                        minItems: 1
                        nullable: true
                        type: array
                      loadBalancers:
                        description: "`NAME` means the public and the internal load balancer, `NAME-internal` the internal one alone."
                        items:
                          type: string
                        minItems: 1
                        nullable: true
                        type: array
                      names:
                        description: The pool's name in Azure, or the one that a policy gave it.
                        items:
                          type: string
                        minItems: 1
                        nullable: true
                        type: array
                    type: object
                  services:
                    description: >-
                      The Services that it may place, warn of, refuse and close. One must meet every
                      key that is given.
                    nullable: true
                    properties:
                      internal:
                        description: true for internal Services, false for public ones.
                        nullable: true
                        type: boolean
                      namespaces:
                        items:
                          type: string
                        minItems: 1
                        nullable: true
                        type: array
                    type: object
                type: object
                x-kubernetes-validations:
                - message: give services, pools or both; {} means all of that kind
                  rule: has(self.services) || has(self.pools)
              settings:
                description: The policy's own settings. `poolkeeper policy inspect` prints their schema.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              sha256:
                description: >-
                  The component's SHA-256, as `sha256sum` or `poolkeeper policy inspect` prints
                  it. No other is loaded.
                nullable: true
                pattern: ^(sha256:)?[0-9a-fA-F]{64}$
                type: string
              source:
                description: Exactly one of builtin, configMap and oci.
                properties:
                  builtin:
                    description: The name of a policy that comes with the controller.
                    enum:
                    - default
                    - drain
                    - rules
                    - selector
                    - spread
                    nullable: true
                    type: string
                  configMap:
                    description: A component in a ConfigMap's binaryData.
                    nullable: true
                    properties:
                      key:
                        default: policy.wasm
                        type: string
                      name:
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      namespace:
                        default: kube-system
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  oci:
                    description: A component in a registry, as `poolkeeper policy push` publishes it.
                    nullable: true
                    properties:
                      followTag:
                        description: >-
                          Load whatever the tag comes to name. Otherwise an unsigned tag is resolved once
                          for each change of the spec.
                        type: boolean
                      plainHttp:
                        description: Use HTTP without TLS.
                        type: boolean
                      publicKey:
                        description: >-
                          The text of cosign.pub. Only an artifact that this key has signed is loaded,
                          and a tag is followed.
                        nullable: true
                        pattern: ^\s*-----BEGIN PUBLIC KEY-----
                        type: string
                      pullSecret:
                        description: A Secret of type kubernetes.io/dockerconfigjson.
                        nullable: true
                        properties:
                          name:
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          namespace:
                            default: kube-system
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      reference:
                        description: REGISTRY/REPOSITORY, then `:TAG`, `@DIGEST` or both.
                        type: string
                    required:
                    - reference
                    type: object
                type: object
                x-kubernetes-validations:
                - message: give exactly one of builtin, configMap and oci
                  rule: "[has(self.builtin), has(self.configMap), has(self.oci)].exists_one(given, given)"
            required:
            - source
            type: object
            x-kubernetes-validations:
            - message: "replaces needs mode: monitor; to enforce this version, apply it under the name of the policy that it replaces"
              rule: "!has(self.replaces) || self.mode == 'monitor'"
          status:
            description: What the controller made of the spec.
            nullable: true
            properties:
              activeGeneration:
                description: >-
                  The generation in use. It is older than observedGeneration while the last good
                  version stays.
                format: int64
                nullable: true
                type: integer
              changes:
                description: >-
                  What the policy changes, or in monitor mode would change, in Azure, compared
                  with the chain without it.
                nullable: true
                properties:
                  closed:
                    description: The first few Services that it closes.
                    items:
                      type: string
                    type: array
                  downs:
                    default: 0
                    description: Memberships that it sets down by admin state.
                    format: int64
                    type: integer
                  held:
                    description: Its joins, leaves, moves and closures that a guard rail holds back.
                    format: int64
                    type: integer
                  joins:
                    description: Memberships that it adds, over all pools.
                    format: int64
                    type: integer
                  leaves:
                    description: Memberships that it removes, over all pools.
                    format: int64
                    type: integer
                  moves:
                    description: Services that it places elsewhere, refuses or closes.
                    format: int64
                    type: integer
                  pools:
                    description: The first few pools, each with its first few nodes. `poolkeeper plan` lists all.
                    items:
                      properties:
                        downs:
                          description: Members that it sets down by admin state.
                          items:
                            type: string
                          type: array
                        joins:
                          items:
                            type: string
                          type: array
                        leaves:
                          items:
                            type: string
                          type: array
                        name:
                          description: LOAD-BALANCER/POOL.
                          type: string
                        ups:
                          description: Members that would be down without it.
                          items:
                            type: string
                          type: array
                      required:
                      - name
                      type: object
                    type: array
                  refused:
                    description: The first few Services that it refuses.
                    items:
                      type: string
                    type: array
                  services:
                    description: The first few of the Services.
                    items:
                      type: string
                    type: array
                  warned:
                    description: The first few Services and nodes that it warns of.
                    items:
                      type: string
                    type: array
                required:
                - held
                - joins
                - leaves
                - moves
                type: object
              component:
                description: The name and version that the component in use gives itself.
                nullable: true
                type: string
              conditions:
                description: "Ready: this spec is in use and runs. Frozen: it cannot run, so nothing in its scope is loosened. Held: a guard rail overrides it. Applied: Azure has carried out this generation."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              digest:
                description: The SHA-256 of the component in use.
                nullable: true
                type: string
              history:
                description: >-
                  The last 10 components that were in use, newest first. To roll back, apply the
                  manifest that has that digest.
                items:
                  description: A component that has been in use.
                  properties:
                    component:
                      description: The name and version that it gives itself.
                      type: string
                    digest:
                      description: The component's SHA-256.
                      type: string
                    generation:
                      description: The generation that last put it to use.
                      format: int64
                      type: integer
                    source:
                      description: The built-in policy, ConfigMap or OCI reference that it came from.
                      type: string
                    time:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON.  Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      type: string
                  required:
                  - component
                  - digest
                  - generation
                  - source
                  - time
                  type: object
                type: array
              lastError:
                description: The latest failure since the spec last changed. It stays after a recovery.
                nullable: true
                properties:
                  message:
                    type: string
                  time:
                    description: >-
                      Time is a wrapper around time.Time which supports correct marshaling to YAML
                      and JSON.  Wrappers are provided for many of the factory methods that the time
                      package offers.
                    format: date-time
                    type: string
                required:
                - message
                - time
                type: object
              lastGood:
                description: The version that a controller starts with after a restart or a failover.
                nullable: true
                properties:
                  digest:
                    description: The component's SHA-256.
                    type: string
                  generation:
                    format: int64
                    type: integer
                  manifest:
                    description: The digest of the OCI manifest that it came from.
                    nullable: true
                    type: string
                  size:
                    description: The component's size in bytes.
                    format: int64
                    type: integer
                  spec:
                    description: The spec of that generation, as JSON.
                    type: string
                  stored:
                    description: It loads without its source, being built in or kept in PoolPolicyPart objects.
                    type: boolean
                required:
                - digest
                - generation
                - size
                - spec
                - stored
                type: object
              observedGeneration:
                description: The generation that this status is about.
                format: int64
                nullable: true
                type: integer
              resolved:
                description: >-
                  The digest of the manifest that source.oci.reference was found to name, for
                  observedGeneration.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: PoolPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}

---
# Source: poolkeeper/crds/poolpolicypart.yaml
# Generated from host/src/cluster by `POOLKEEPER_UPDATE=1 cargo xtask test generated`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: poolpolicyparts.poolkeeper.io
spec:
  group: poolkeeper.io
  names:
    kind: PoolPolicyPart
    plural: poolpolicyparts
    singular: poolpolicypart
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A part of the component that a PoolPolicy last loaded, for when its source
          cannot be reached.
        properties:
          spec:
            description: Written by the controller.
            properties:
              data:
                description: In base64.
                type: string
            required:
            - data
            type: object
        required:
        - spec
        title: PoolPolicyPart
        type: object
    served: true
    storage: true

---
# Source: poolkeeper/crds/snapshotrequest.yaml
# Generated from host/src/cluster by `POOLKEEPER_UPDATE=1 cargo xtask test generated`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: snapshotrequests.poolkeeper.io
spec:
  group: poolkeeper.io
  names:
    kind: SnapshotRequest
    plural: snapshotrequests
    singular: snapshotrequest
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A question from the poolkeeper command to the running controller. It is deleted
          once it is answered.
        properties:
          spec:
            description: Which controller is asked.
            properties:
              loadBalancerClass:
                description: The class that it serves, if any.
                nullable: true
                type: string
            type: object
          status:
            description: Written by the controller.
            nullable: true
            properties:
              controller:
                description: The host of the controller that has taken the request.
                type: string
              error:
                description: Why there will be no answer.
                nullable: true
                type: string
              part:
                description: The part of the answer that was written last.
                nullable: true
                properties:
                  data:
                    description: In base64.
                    type: string
                  number:
                    description: From 1.
                    format: int32
                    type: integer
                  of:
                    description: How many parts the answer has.
                    format: int32
                    type: integer
                required:
                - data
                - number
                - of
                type: object
            required:
            - controller
            type: object
        required:
        - spec
        title: SnapshotRequest
        type: object
    served: true
    storage: true
    subresources:
      status: {}

---
# Source: poolkeeper/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: poolkeeper
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: poolkeeper
    app.kubernetes.io/instance: "poolkeeper"
---
# Source: poolkeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poolkeeper
  labels:
    app.kubernetes.io/name: poolkeeper
    app.kubernetes.io/instance: "poolkeeper"
rules:
  - {apiGroups: [""], resources: [nodes, services], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [poolkeeper.io], resources: [poolpolicies], verbs: [list, watch]}
  - {apiGroups: [poolkeeper.io], resources: [poolpolicyparts], verbs: [get]}
  # To check who asks for /metrics. A review stores nothing.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [delete]}
  - {apiGroups: [""], resources: [services, services/status], verbs: [patch]}
  - {apiGroups: [poolkeeper.io], resources: [poolpolicies/status], verbs: [patch]}
  - {apiGroups: [poolkeeper.io], resources: [poolpolicyparts], verbs: [create, deletecollection]}
  # To answer `poolkeeper explain`, `plan`, `pools` and `snapshot`.
  - {apiGroups: [poolkeeper.io], resources: [snapshotrequests], verbs: [list, watch, delete]}
  - {apiGroups: [poolkeeper.io], resources: [snapshotrequests/status], verbs: [patch]}
---
# Source: poolkeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: poolkeeper
  labels:
    app.kubernetes.io/name: poolkeeper
    app.kubernetes.io/instance: "poolkeeper"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: poolkeeper}
subjects:
  - {kind: ServiceAccount, name: poolkeeper, namespace: "kube-system"}
---
# Source: poolkeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: poolkeeper-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: poolkeeper
    app.kubernetes.io/instance: "poolkeeper"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cloud-controller-manager]
    verbs: [get, update]
  # Kubernetes cannot limit `create` to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
# Source: poolkeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: poolkeeper-policy-record
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: poolkeeper
    app.kubernetes.io/instance: "poolkeeper"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [poolkeeper-policies]
    verbs: [get, update]
  # Kubernetes cannot limit `create` to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
# Source: poolkeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: poolkeeper-policies
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: poolkeeper
    app.kubernetes.io/instance: "poolkeeper"
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
---
# Source: poolkeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: poolkeeper-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: poolkeeper
    app.kubernetes.io/instance: "poolkeeper"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: poolkeeper-lease}
subjects:
  - {kind: ServiceAccount, name: poolkeeper, namespace: "kube-system"}
---
# Source: poolkeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: poolkeeper-policy-record
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: poolkeeper
    app.kubernetes.io/instance: "poolkeeper"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: poolkeeper-policy-record}
subjects:
  - {kind: ServiceAccount, name: poolkeeper, namespace: "kube-system"}
---
# Source: poolkeeper/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: poolkeeper-policies
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: poolkeeper
    app.kubernetes.io/instance: "poolkeeper"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: poolkeeper-policies}
subjects:
  - {kind: ServiceAccount, name: poolkeeper, namespace: "kube-system"}

---
# Source: poolkeeper/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: poolkeeper
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: poolkeeper
    app.kubernetes.io/instance: "poolkeeper"
spec:
  replicas: 1
  # An extra pod may find no node that is free of the others.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: poolkeeper
      app.kubernetes.io/instance: "poolkeeper"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: poolkeeper
        app.kubernetes.io/name: poolkeeper
    spec:
      serviceAccountName: poolkeeper
      hostNetwork: true
      # The node's resolver: the cluster's may not be running yet.
      dnsPolicy: Default
      enableServiceLinks: false
      priorityClassName: "system-cluster-critical"
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: node-role.kubernetes.io/control-plane
                operator: Exists
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels:
                app.kubernetes.io/instance: poolkeeper
                app.kubernetes.io/name: poolkeeper
            topologyKey: kubernetes.io/hostname
      tolerations:
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      - effect: NoSchedule
        key: node-role.kubernetes.io/master
        operator: Exists
      - key: node-role.kubernetes.io/etcd
        operator: Exists
      - effect: NoSchedule
        key: node.cloudprovider.kubernetes.io/uninitialized
        operator: Exists
      - key: node.kubernetes.io/not-ready
        operator: Exists
      - key: node.kubernetes.io/network-unavailable
        operator: Exists
      - key: node.cilium.io/agent-not-ready
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
      securityContext:
        runAsGroup: 0
        runAsNonRoot: false
        runAsUser: 0
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: poolkeeper
          image: "poolkeeper:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --cloud-config=/etc/poolkeeper/azure.json
            - --enable-dynamic-reloading=true
            - "--cluster-name=<NAME>"
            - --controllers=cloud-node,cloud-node-lifecycle,service
            - --allocate-node-cidrs=false
            - --configure-cloud-routes=false
            - --leader-elect=true
            - --leader-elect-resource-name=cloud-controller-manager
            - --leader-elect-resource-namespace=kube-system
            - --secure-port=10278
            - --logging-format=text
            - --v=2
          ports:
            - {name: https, containerPort: 10278}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            initialDelaySeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          resources:
            limits:
              memory: 2560Mi
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: cloud-config, mountPath: /etc/poolkeeper/azure.json, readOnly: true}
      volumes:
        - name: cloud-config
          # The file alone: its folder usually holds the cluster's keys.
          hostPath: {path: "/etc/kubernetes/azure.json", type: File}
