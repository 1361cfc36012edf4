{{- define "poolkeeper.clusterRules" }}
{{- $on := splitList "," (include "poolkeeper.controllers" .) }}
- {apiGroups: [""], resources: [nodes, services], verbs: [list, watch]}
{{- if without $on "service" }}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
{{- end }}
{{- if without $on "service" "route" }}
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
{{- end }}
{{- if or (has "cloud-node" $on) (has "route" $on) }}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
{{- end }}
{{- if has "cloud-node-lifecycle" $on }}
- {apiGroups: [""], resources: [nodes], verbs: [delete]}
{{- end }}
{{- if has "service" $on }}
- {apiGroups: [""], resources: [services, services/status], verbs: [patch]}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
- {apiGroups: [poolkeeper.io], resources: [poolpolicies], verbs: [list, watch]}
- {apiGroups: [poolkeeper.io], resources: [poolpolicies/status], verbs: [patch]}
- {apiGroups: [poolkeeper.io], resources: [poolpolicyparts], verbs: [get, create, deletecollection]}
{{- end }}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
# To check who asks for /metrics.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}

{{- define "poolkeeper.leaseRules" }}
# Kubernetes cannot limit `create` to a name.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "poolkeeper.lease" . }}]
  verbs: [get, update]
{{- end }}

{{- $name := include "poolkeeper.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "poolkeeper.metadata" . | nindent 2 }}
{{- include "poolkeeper.grant" (dict "root" . "name" $name "rules" (include "poolkeeper.clusterRules" .)) }}
{{- include "poolkeeper.grant" (dict "root" . "name" (print $name "-lease") "namespace" "kube-system" "rules" (include "poolkeeper.leaseRules" .)) }}

{{- if .Values.controllers.services }}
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
