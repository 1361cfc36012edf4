{{- /* The two share a Lease, so once this release leads, what only the old controller manager did is not done. */}}
{{- if and .Release.IsInstall (not .Values.loadBalancerClass) (not .Values.allowDroppedControllers) }}
  {{- $pods := list }}
  {{- range $kind := list "Deployment" "DaemonSet" }}
    {{- range (lookup "apps/v1" $kind "kube-system" "").items }}{{ $pods = append $pods .spec.template.spec }}{{ end }}
  {{- end }}
  {{- /* Static pods have no other object. */}}
  {{- range (lookup "v1" "Pod" "kube-system" "").items }}{{ $pods = append $pods .spec }}{{ end }}
  {{- range $pods }}
    {{- range .containers }}
      {{- $line := concat (default list .command) (default list .args) | join " " }}
      {{- if and (contains "cloud-controller-manager" (print .name .image $line)) (contains "--cloud-provider=azure" $line) }}
        {{- $controllers := regexFind `--controllers[= ]\S+` $line | default "*" }}
        {{- $runs := dict }}
        {{- range $key, $name := dict "podCIDRs" "node-ipam" "routes" "(node-)?route" }}
          {{- $named := regexMatch (print `[= ,]` $name) $controllers }}
          {{- $leftOut := regexMatch (print `[= ,]-` $name) $controllers }}
          {{- $_ := set $runs $key (and (not $leftOut) (or $named (contains "*" $controllers))) }}
        {{- end }}
        {{- $dropped := list }}
        {{- if and $runs.podCIDRs (regexMatch `(?i)--allocate-node-cidrs(=true)?(\s|$)` $line) (not $.Values.controllers.podCIDRs) }}
          {{- $dropped = append $dropped "controllers.podCIDRs" }}
        {{- end }}
        {{- if and $runs.routes (regexMatch `--cluster-cidr[= ]\S` $line) (not (regexMatch `(?i)--configure-cloud-routes=false` $line)) (not $.Values.controllers.routes) }}
          {{- $dropped = append $dropped "controllers.routes" }}
        {{- end }}
        {{- with $dropped }}
          {{- fail (printf "this cluster's cloud controller manager runs controllers that this release would not, and new Nodes would lack pod ranges or routes. Set clusterCIDRs and %s, or allowDroppedControllers if that is meant" (join " and " .)) }}
        {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
