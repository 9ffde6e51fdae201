{{- $scaling := .Values.worker.autoscaling }}
{{- $replicas := dict
  "coordinator" .Values.coordinator.replicas
  "worker" (eq $scaling.mode "none" | ternary .Values.worker.replicas $scaling.maxReplicas)
  "etcd" (empty .Values.etcd.endpoints | ternary .Values.etcd.replicas 0)
}}
{{- range $role, $count := $replicas }}
{{- if gt (int $count) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "scanfleet.metadata" (list $ $role) | nindent 2 }}
spec:
  maxUnavailable: {{ (index $.Values $role).maxUnavailable | default 1 }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "scanfleet.selector" (list $ $role) | nindent 6 }}
{{- end }}
{{- end }}
