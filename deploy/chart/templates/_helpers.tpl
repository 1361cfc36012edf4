{{- define "poolkeeper.name" -}}
{{- ternary .Release.Name (printf "%s-poolkeeper" .Release.Name) (contains "poolkeeper" .Release.Name) | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "poolkeeper.account" -}}
{{- default (include "poolkeeper.name" .) .Values.serviceAccount.name -}}
{{- end }}

{{- define "poolkeeper.selector" -}}
app.kubernetes.io/name: poolkeeper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "poolkeeper.metadata" -}}
name: {{ include "poolkeeper.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "poolkeeper.selector" . | nindent 2 }}
{{- end }}

{{/* The controllers that run, comma-separated, by their names in --controllers. */}}
{{- define "poolkeeper.controllers" -}}
{{- $flags := dict "services" "service" "nodeLifecycle" "cloud-node-lifecycle" "nodeInitialization" "cloud-node" "podCIDRs" "node-ipam" "routes" "route" }}
{{- $names := list }}
{{- range $key, $on := .Values.controllers }}
  {{- if and $on (or (eq $key "services") (not $.Values.loadBalancerClass)) }}
    {{- $names = append $names (get $flags $key) }}
  {{- end }}
{{- end }}
{{- required "every controller is off: switch one on under `controllers`" (join "," $names) }}
{{- end }}

{{/* A Role or ClusterRole and its binding, given root, name, rules and, for a Role, namespace. The account is optional. */}}
{{- define "poolkeeper.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") }}
{{- range $binding := list false true }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ if $binding }}Binding{{ end }}
metadata:
  name: {{ $.name }}
  {{- with $.namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "poolkeeper.selector" $.root | nindent 4 }}
{{- if $binding }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ default (include "poolkeeper.account" $.root) $.account }}, namespace: {{ quote $.root.Release.Namespace }}}
{{- else }}
rules:
  {{- trim $.rules | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* Sharing the Lease of the controller manager that this replaces keeps the two from ever acting together. */}}
{{- define "poolkeeper.lease" -}}
{{- if .Values.lease.name -}}
{{ .Values.lease.name }}
{{- else if .Values.loadBalancerClass -}}
poolkeeper-{{ sha256sum .Values.loadBalancerClass | trunc 8 }}
{{- else -}}
cloud-controller-manager
{{- end }}
{{- end }}
