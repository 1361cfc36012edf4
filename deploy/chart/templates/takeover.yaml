{{- /* Refuses a takeover that would leave two writers, or leave undone what only the old controller manager did. */}}
{{- if not (or .Values.shadow .Values.loadBalancerClass) }}
  {{- $pods := list }}
  {{- range $namespace := uniq (list "kube-system" .Values.lease.namespace) }}
    {{- range $kind := list "Deployment" "DaemonSet" }}
      {{- range (lookup "apps/v1" $kind $namespace "").items }}
        {{- if dig "replicas" 1 .spec }}{{ $pods = append $pods .spec.template.spec }}{{ end }}
      {{- end }}
    {{- end }}
    {{- /* Static pods have no other object. */}}
    {{- range (lookup "v1" "Pod" $namespace "").items }}{{ $pods = append $pods .spec }}{{ end }}
  {{- end }}
  {{- range $pods }}
    {{- range .containers }}
      {{- $line := concat (default list .command) (default list .args) | join " " }}
      {{- if and (contains "cloud-controller-manager" (print .name .image $line)) (contains "--cloud-provider=azure" $line) }}
        {{- if regexMatch `(?i)--leader-elect=false` $line }}
          {{- fail "this cluster's cloud controller manager runs with --leader-elect=false, so both would write. Turn its election on, or stop it first" }}
        {{- end }}
        {{- $usual := dict "name" "cloud-controller-manager" "namespace" "kube-system" }}
        {{- range $key, $ours := dict "name" (include "poolkeeper.lease" $) "namespace" $.Values.lease.namespace }}
          {{- $flag := regexFind (print `--leader-elect-resource-` $key `[= ]\S+`) $line }}
          {{- $theirs := regexReplaceAll `^[^= ]+.` $flag "" | default (get $usual $key) }}
          {{- if ne $theirs $ours }}
            {{- fail (printf "this cluster's cloud controller manager uses another Lease, so both would write. Set lease.%s to %s" $key $theirs) }}
          {{- end }}
        {{- end }}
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
        {{- if and $dropped (not $.Values.allowDroppedControllers) }}
          {{- fail (printf "this cluster's cloud controller manager runs controllers that this release would not, and new Nodes would lack podCIDRs or routes. Set clusterCIDRs and %s, or allowDroppedControllers if that is meant" (join " and " $dropped)) }}
        {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
