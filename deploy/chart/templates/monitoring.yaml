{{- $name := include "poolkeeper.name" . }}
{{- if .Values.serviceMonitor.enabled }}
{{- $scraper := print $name "-metrics" }}
---
# Prometheus may be forbidden to send its own token. This account can only read /metrics.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $scraper }}
  namespace: {{ quote .Release.Namespace }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: {{ $scraper }}
  namespace: {{ quote .Release.Namespace }}
  annotations:
    kubernetes.io/service-account.name: {{ $scraper }}
{{- $rules := `- {nonResourceURLs: [/metrics], verbs: [get]}` }}
{{- include "poolkeeper.grant" (dict "root" . "name" $scraper "account" $scraper "rules" $rules) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "poolkeeper.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "poolkeeper.selector" . | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.port }}, targetPort: https}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "poolkeeper.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "poolkeeper.selector" . | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      interval: {{ .Values.serviceMonitor.interval }}
      authorization:
        credentials: {name: {{ $scraper }}, key: token}
      # The controller signs its own certificate.
      tlsConfig: {insecureSkipVerify: true}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "poolkeeper.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- $rules := .Files.Get "alerts.yaml" }}
  {{- if .Values.serviceMonitor.enabled }}
    {{- /* Without its job, another release's metrics would hide that this one has none. */}}
    {{- $own := printf `${0}{job="%s",namespace="%s"}` $name .Release.Namespace }}
    {{- $rules = regexReplaceAll `poolkeeper_[a-z_]+` $rules $own }}
  {{- /* PromQL takes one list of labels for each metric, so a list that the rule already had is joined to ours. */}}
  {{- $rules = replace `"}{` `",` $rules }}
  {{- end }}
  {{- $rules | nindent 2 }}
{{- end }}
