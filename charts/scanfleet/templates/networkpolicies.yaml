{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $release := list (dict "podSelector" (dict "matchLabels" (include "scanfleet.releaseSelector" . | fromYaml))) }}
{{- /* For each role, who may reach each port. Egress stays open: stores and catalogs have no fixed addresses. */}}
{{- $sources := dict
  "coordinator" (dict "8815" (concat $release $policy.clients) "8816" (concat $policy.clients $policy.monitoring))
  "worker" (dict "8815" (concat $release ($policy.directScans | ternary $policy.clients list)) "8816" $policy.monitoring)
}}
{{- if not .Values.etcd.endpoints }}
{{- $_ := set $sources "etcd" (dict "2379" $release "2380" $release "2381" $policy.monitoring) }}
{{- end }}
{{- range $role, $ports := $sources }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "scanfleet.metadata" (list $ $role) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "scanfleet.selector" (list $ $role) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $from := $ports }}
    {{- /* A rule with no source would admit everyone. */}}
    {{- if $from }}
    - ports: [{port: {{ $port }}}]
      from:
        {{- toYaml $from | nindent 8 }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
