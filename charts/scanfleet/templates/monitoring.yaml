{{- $monitoring := .Values.monitoring }}
{{- $labels := include "scanfleet.labels" (list . "monitoring") | fromYaml }}
{{- $metadata := dict "name" (include "scanfleet.name" .) "namespace" .Release.Namespace "labels" $labels }}

{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- merge (deepCopy $metadata) (pick $monitoring.serviceMonitor "labels") | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "scanfleet.releaseSelector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ $monitoring.serviceMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: fleet, replacement: {{ .Release.Name | quote }}}
{{- end }}

{{- if $monitoring.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (deepCopy $metadata) (pick $monitoring.prometheusRule "labels") | toYaml | nindent 2 }}
spec:
  {{- $thisFleet := printf "namespace=%q, fleet=%q" .Release.Namespace .Release.Name }}
  {{- .Files.Get "files/alerts.yaml" | replace "fleet!=\"\"" $thisFleet | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- merge (deepCopy $metadata) (pick $monitoring.dashboard "labels") | toYaml | nindent 2 }}
data:
  scanfleet.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
