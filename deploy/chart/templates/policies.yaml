{{- range $name, $spec := .Values.policies }}
---
apiVersion: poolkeeper.io/v1alpha1
kind: PoolPolicy
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "poolkeeper.selector" $ | nindent 4 }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
