{{/* The pod's spec, given root and the command: run, or check for the Job. */}}
{{- define "poolkeeper.pod" }}
{{- $isController := eq .command "run" }}
{{- with .root }}
{{- $v := .Values -}}
serviceAccountName: {{ include "poolkeeper.account" . }}
hostNetwork: {{ $v.hostNetwork }}
# The node's resolver: the cluster's may not be running yet.
dnsPolicy: Default
enableServiceLinks: false
{{- if not $isController }}
restartPolicy: Never
{{- end }}
{{- /* A shadow or a check must not preempt other pods. */}}
{{- if and $isController (not $v.shadow) $v.priorityClassName }}
priorityClassName: {{ quote $v.priorityClassName }}
{{- end }}
{{- with $v.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- include "poolkeeper.placement" $ }}
securityContext:
  {{- include "poolkeeper.podSecurityContext" . | nindent 2 }}
containers:
  - name: poolkeeper
    image: {{ print $v.image.repository (ternary (print ":" (default .Chart.AppVersion $v.image.tag)) (print "@" $v.image.digest) (empty $v.image.digest)) | quote }}
    imagePullPolicy: {{ $v.image.pullPolicy }}
    args:
      - {{ $.command }}
      {{- include "poolkeeper.flags" $ | nindent 6 }}
    {{- if or $v.workloadIdentity.enabled $v.extraEnv }}
    env:
      {{- if $v.workloadIdentity.enabled }}
      - {name: AZURE_FEDERATED_TOKEN_FILE, value: /var/run/secrets/azure/token}
      - {name: AZURE_CLIENT_ID, value: {{ required "workload identity needs workloadIdentity.clientId" $v.workloadIdentity.clientId | quote }}}
      {{- with $v.workloadIdentity.tenantId }}
      - {name: AZURE_TENANT_ID, value: {{ quote . }}}
      {{- end }}
      {{- end }}
      {{- with $v.extraEnv }}{{ toYaml . | nindent 6 }}{{ end }}
    {{- end }}
    {{- if $isController }}
    ports:
      - {name: https, containerPort: {{ $v.port }}}
    livenessProbe:
      httpGet: {path: /healthz, port: https, scheme: HTTPS}
      initialDelaySeconds: 20
      timeoutSeconds: 5
    readinessProbe:
      httpGet: {path: /readyz, port: https, scheme: HTTPS}
      timeoutSeconds: 5
    {{- end }}
    resources:
      {{- toYaml $v.resources | nindent 6 }}
    securityContext:
      {{- toYaml $v.securityContext | nindent 6 }}
    terminationMessagePolicy: FallbackToLogsOnError
    volumeMounts:
      - {name: cloud-config, mountPath: /etc/poolkeeper{{ if not $v.cloudConfig.secretName }}/azure.json{{ end }}, readOnly: true}
      {{- if $v.workloadIdentity.enabled }}
      - {name: azure-token, mountPath: /var/run/secrets/azure, readOnly: true}
      {{- end }}
      {{- range $index, $path := $v.hostPaths }}
      - {name: host-{{ $index }}, mountPath: {{ quote $path }}, readOnly: true}
      {{- end }}
      {{- with $v.extraVolumeMounts }}{{ toYaml . | nindent 6 }}{{ end }}
volumes:
  - name: cloud-config
    {{- if $v.cloudConfig.secretName }}
    secret:
      secretName: {{ quote $v.cloudConfig.secretName }}
      items: [{key: {{ quote $v.cloudConfig.secretKey }}, path: azure.json}]
    {{- else }}
    # The file alone: its folder usually holds the cluster's keys.
    hostPath: {path: {{ quote $v.cloudConfig.hostPath }}, type: File}
    {{- end }}
  {{- if $v.workloadIdentity.enabled }}
  - name: azure-token
    projected:
      sources:
        - serviceAccountToken: {path: token, audience: "api://AzureADTokenExchange", expirationSeconds: 3600}
  {{- end }}
  {{- range $index, $path := $v.hostPaths }}
  - {name: host-{{ $index }}, hostPath: {path: {{ quote $path }}}}
  {{- end }}
  {{- with $v.extraVolumes }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}
{{- end }}

{{- define "poolkeeper.flags" }}
{{- $v := .root.Values }}
{{- $isCheck := eq .command "check" }}
{{- $controllers := include "poolkeeper.controllers" .root }}
{{- $on := splitList "," $controllers -}}
- --cloud-config=/etc/poolkeeper/azure.json
- --enable-dynamic-reloading=true
- {{ required "set clusterName. It names the load balancers and backend pools in Azure, so on a cluster that has some it must be the present --cluster-name, whose default is kubernetes" $v.clusterName | print "--cluster-name=" | quote }}
{{- with $v.loadBalancerClass }}
- {{ print "--load-balancer-class=" . | quote }}
{{- end }}
{{- if and $isCheck $v.check.serviceAccount }}
- {{ print "--service-account=" $v.check.serviceAccount | quote }}
{{- else if $v.shadow }}
- --shadow
{{- end }}
{{- if and $isCheck $v.allowDroppedControllers }}
- --allow-dropped-controllers
{{- end }}
- --controllers={{ $controllers }}
- --allocate-node-cidrs={{ has "node-ipam" $on }}
- --configure-cloud-routes={{ has "route" $on }}
{{- if or (has "node-ipam" $on) (has "route" $on) }}
- --cluster-cidr={{ join "," $v.clusterCIDRs | required "podCIDRs and routes need clusterCIDRs, such as [10.244.0.0/16]" }}
{{- end }}
- --leader-elect=true
- --leader-elect-resource-name={{ include "poolkeeper.lease" .root }}
- --leader-elect-resource-namespace={{ $v.lease.namespace }}
- --secure-port={{ $v.port }}
- --logging-format={{ $v.logging.format }}
- --v={{ ternary 0 $v.logging.verbosity $isCheck }}
{{- range $v.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{/* Distributions give the control-plane label different values, so an empty one in nodeSelector matches any. */}}
{{- define "poolkeeper.placement" }}
{{- $v := .root.Values }}
{{- $role := "node-role.kubernetes.io/control-plane" }}
{{- $selector := deepCopy (default dict $v.nodeSelector) }}
{{- $affinity := deepCopy (default dict $v.affinity) }}
{{- if and (not $affinity) (eq .command "run") }}
  {{- $replicas := dict "matchLabels" (include "poolkeeper.selector" .root | fromYaml) }}
  {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $replicas }}
  {{- $_ := set $affinity "podAntiAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" (list $apart)) }}
{{- end }}
{{- if and (hasKey $selector $role) (empty (get $selector $role)) (not $affinity.nodeAffinity) }}
  {{- $_ := unset $selector $role }}
  {{- $term := dict "matchExpressions" (list (dict "key" $role "operator" "Exists")) }}
  {{- $_ := set $affinity "nodeAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" (list $term))) }}
{{- end }}
{{- range $key, $value := dict "nodeSelector" $selector "affinity" $affinity "tolerations" $v.tolerations }}
  {{- if $value }}{{ dict $key $value | toYaml | nindent 0 }}{{ end }}
{{- end }}
{{- end }}

{{/* A node's files are often root's alone. Without capabilities, root reads only what it owns. */}}
{{- define "poolkeeper.podSecurityContext" }}
{{- $given := default dict .Values.podSecurityContext }}
{{- $context := dict "runAsNonRoot" true "runAsUser" 65532 "runAsGroup" 65532 }}
{{- $readsNode := or (not .Values.cloudConfig.secretName) .Values.hostPaths }}
{{- if and $readsNode (not $given.runAsNonRoot) (not $given.runAsUser) }}
  {{- $context = dict "runAsNonRoot" false "runAsUser" 0 "runAsGroup" 0 }}
{{- end }}
{{- range $key, $value := $given }}{{ $_ := set $context $key $value }}{{ end }}
{{- toYaml $context }}
{{- end }}

{{/* A replica that finds no node of its own would hold up every upgrade and drain. */}}
{{- define "poolkeeper.replicas" }}
{{- if not (kindIs "invalid" .Values.replicas) }}
  {{- .Values.replicas }}
{{- else if .Values.shadow }}
  {{- 1 }}
{{- else }}
  {{- $matching := 0 }}
  {{- range (lookup "v1" "Node" "" "").items }}
    {{- $labels := default dict .metadata.labels }}
    {{- $matches := true }}
    {{- range $key, $value := $.Values.nodeSelector }}
      {{- $matches = and $matches (hasKey $labels $key) (or (empty $value) (eq $value (get $labels $key))) }}
    {{- end }}
    {{- if $matches }}{{ $matching = add1 $matching }}{{ end }}
  {{- end }}
  {{- ternary 2 1 (gt $matching 1) }}
{{- end }}
{{- end }}
