{{- if .Values.check.enabled }}
{{- $pod := include "poolkeeper.pod" (dict "root" . "command" "check") }}
{{- /* Not the controller's name, which its Service and its rule against sharing a node select. */}}
{{- $labels := merge (dict "app.kubernetes.io/name" "poolkeeper-check" "app.kubernetes.io/instance" .Release.Name) .Values.podLabels -}}
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed or run again, so each upgrade makes a new one.
  name: {{ include "poolkeeper.name" . | trunc 48 | trimSuffix "-" }}-check-{{ print .Release.Revision $pod $labels .Values.podAnnotations | sha256sum | trunc 8 }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        {{- toYaml $labels | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- $pod | nindent 6 }}
{{- end }}
