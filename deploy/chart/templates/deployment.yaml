{{- $replicas := include "poolkeeper.replicas" . | int -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "poolkeeper.metadata" . | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  # An extra pod may find no node that is free of the others.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      {{- include "poolkeeper.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "poolkeeper.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "poolkeeper.pod" (dict "root" . "command" "run") | nindent 6 }}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "poolkeeper.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "poolkeeper.selector" . | nindent 6 }}
{{- end }}
