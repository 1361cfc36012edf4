{{- $controllers := include "poolkeeper.controllers" . }}
{{- $on := splitList "," $controllers -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "poolkeeper.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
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
      serviceAccountName: {{ include "poolkeeper.name" . }}
      hostNetwork: {{ .Values.hostNetwork }}
      # The node's resolver: the cluster's may not be running yet.
      dnsPolicy: Default
      enableServiceLinks: false
      {{- range $key, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "imagePullSecrets" "affinity" }}
        {{- if $value }}{{ dict $key $value | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "poolkeeper.selector" . | nindent 18 }}
      {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: poolkeeper
          {{- with .Values.image }}
          image: {{ print .repository (ternary (print ":" (default $.Chart.AppVersion .tag)) (print "@" .digest) (empty .digest)) | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - run
            - --cloud-config=/etc/poolkeeper/azure.json
            - --enable-dynamic-reloading=true
            - {{ print "--cluster-name=" .Values.clusterName | quote }}
            {{- with .Values.loadBalancerClass }}
            - {{ print "--load-balancer-class=" . | quote }}
            {{- end }}
            - --controllers={{ $controllers }}
            - --allocate-node-cidrs={{ has "node-ipam" $on }}
            - --configure-cloud-routes={{ has "route" $on }}
            {{- if or (has "node-ipam" $on) (has "route" $on) }}
            - --cluster-cidr={{ join "," .Values.clusterCIDRs | required "podCIDRs and routes need clusterCIDRs, such as [10.244.0.0/16]" }}
            {{- end }}
            - --leader-elect=true
            - --leader-elect-resource-name={{ include "poolkeeper.lease" . }}
            - --secure-port={{ .Values.port }}
            - --logging-format={{ .Values.logging.format }}
            - --v={{ .Values.logging.verbosity }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if or .Values.workloadIdentity.enabled .Values.extraEnv }}
          env:
            {{- if .Values.workloadIdentity.enabled }}
            - {name: AZURE_FEDERATED_TOKEN_FILE, value: /var/run/secrets/azure/token}
            - {name: AZURE_CLIENT_ID, value: {{ required "workload identity needs workloadIdentity.clientId" .Values.workloadIdentity.clientId | quote }}}
            {{- with .Values.workloadIdentity.tenantId }}
            - {name: AZURE_TENANT_ID, value: {{ quote . }}}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- end }}
          ports:
            - {name: https, containerPort: {{ .Values.port }}}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            initialDelaySeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: cloud-config, mountPath: /etc/poolkeeper{{ if not .Values.cloudConfig.secretName }}/azure.json{{ end }}, readOnly: true}
            {{- if .Values.workloadIdentity.enabled }}
            - {name: azure-token, mountPath: /var/run/secrets/azure, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: cloud-config
          {{- with .Values.cloudConfig }}
          {{- if .secretName }}
          secret:
            secretName: {{ quote .secretName }}
            items: [{key: {{ quote .secretKey }}, path: azure.json}]
          {{- else }}
          # The file alone: its folder usually holds the cluster's keys.
          hostPath: {path: {{ quote .hostPath }}, type: File}
          {{- end }}
          {{- end }}
        {{- if .Values.workloadIdentity.enabled }}
        - name: azure-token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: "api://AzureADTokenExchange", expirationSeconds: 3600}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- if gt (int .Values.replicas) 1 }}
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
