{{- define "poolkeeper.clusterRules" }}
{{- $on := splitList "," (include "poolkeeper.controllers" .) }}
- {apiGroups: [""], resources: [nodes, services], verbs: [list, watch]}
{{- if has "service" $on }}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
- {apiGroups: [poolkeeper.io], resources: [poolpolicies], verbs: [list, watch]}
- {apiGroups: [poolkeeper.io], resources: [poolpolicyparts], verbs: [get]}
{{- end }}
# To check who asks for /metrics. A review stores nothing.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- if not .Values.shadow }}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- if without $on "service" }}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
{{- end }}
{{- if without $on "service" "route" }}
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
{{- end }}
{{- if or (has "cloud-node" $on) (has "route" $on) (has "service" $on) }}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
{{- end }}
{{- if has "cloud-node-lifecycle" $on }}
- {apiGroups: [""], resources: [nodes], verbs: [delete]}
{{- end }}
{{- if has "service" $on }}
- {apiGroups: [""], resources: [services, services/status], verbs: [patch]}
- {apiGroups: [poolkeeper.io], resources: [poolpolicies/status], verbs: [patch]}
- {apiGroups: [poolkeeper.io], resources: [poolpolicyparts], verbs: [create, deletecollection]}
{{- end }}
# To answer `poolkeeper explain`, `plan`, `pools` and `snapshot`.
- {apiGroups: [poolkeeper.io], resources: [snapshotrequests], verbs: [list, watch, delete]}
- {apiGroups: [poolkeeper.io], resources: [snapshotrequests/status], verbs: [patch]}
{{- end }}
{{- end }}

{{/* Given the Lease's name, and whether it is only read. */}}
{{- define "poolkeeper.leaseRules" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ .name }}]
  verbs: [get{{ if not .shadow }}, update{{ end }}]
{{- if not .shadow }}
# Kubernetes cannot limit `create` to a name.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
{{- end }}
{{- end }}

{{- $name := include "poolkeeper.name" . }}
{{- if .Values.serviceAccount.create -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "poolkeeper.account" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "poolkeeper.selector" . | nindent 4 }}
{{- end }}
{{- include "poolkeeper.grant" (dict "root" . "name" $name "rules" (include "poolkeeper.clusterRules" .)) }}
{{- $rules := include "poolkeeper.leaseRules" (dict "name" (include "poolkeeper.lease" .) "shadow" .Values.shadow) }}
{{- include "poolkeeper.grant" (dict "root" . "name" (print $name "-lease") "namespace" .Values.lease.namespace "rules" $rules) }}

{{- if .Values.controllers.services }}
  {{- /* This Lease records which policies are enforced. */}}
  {{- $rules := include "poolkeeper.leaseRules" (dict "name" "poolkeeper-policies" "shadow" .Values.shadow) }}
  {{- include "poolkeeper.grant" (dict "root" . "name" (print $name "-policy-record") "namespace" "kube-system" "rules" $rules) }}

  {{- range uniq .Values.policySources.configMapNamespaces }}
    {{- $rules := `- {apiGroups: [""], resources: [configmaps], verbs: [get]}` }}
    {{- include "poolkeeper.grant" (dict "root" $ "name" (print $name "-policies") "namespace" . "rules" $rules) }}
  {{- end }}

  {{- $secrets := default list .Values.policySources.pullSecrets }}
  {{- range .Values.policies }}
    {{- with dig "source" "oci" "pullSecret" nil . }}{{ $secrets = append $secrets . }}{{ end }}
  {{- end }}
  {{- $byNamespace := dict }}
  {{- range $secrets }}
    {{- $namespace := default "kube-system" .namespace }}
    {{- $_ := set $byNamespace $namespace (append (default list (get $byNamespace $namespace)) .name) }}
  {{- end }}
  {{- range $namespace, $names := $byNamespace }}
    {{- $rules := printf `- {apiGroups: [""], resources: [secrets], resourceNames: %s, verbs: [get]}` (uniq $names | toJson) }}
    {{- include "poolkeeper.grant" (dict "root" $ "name" (print $name "-pull-secrets") "namespace" $namespace "rules" $rules) }}
  {{- end }}
{{- end }}
