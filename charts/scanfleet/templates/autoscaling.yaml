{{- $role := list . "worker" }}
{{- $scaling := .Values.worker.autoscaling }}
{{- $target := dict "apiVersion" "apps/v1" "kind" "StatefulSet" "name" (include "scanfleet.roleName" $role) }}
{{- if eq $scaling.mode "hpa" }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "scanfleet.metadata" $role | nindent 2 }}
spec:
  scaleTargetRef: {{ toJson $target }}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  behavior:
    scaleDown: {stabilizationWindowSeconds: {{ $scaling.scaleDownSeconds }}}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: {{ $scaling.hpa.cpuPerWorker | quote }}}
{{- else if eq $scaling.mode "keda" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "scanfleet.metadata" $role | nindent 2 }}
spec:
  scaleTargetRef: {{ toJson $target }}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: {{ $scaling.scaleDownSeconds }}}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "KEDA needs worker.autoscaling.keda.prometheusUrl" $scaling.keda.prometheusUrl | quote }}
        query: sum(avg_over_time(scanfleet_backlog_tasks{namespace="{{ .Release.Namespace }}", fleet="{{ .Release.Name }}"}[1m]))
        threshold: {{ $scaling.keda.backlogPerWorker | quote }}
      {{- with $scaling.keda.authenticationRef }}
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
{{- end }}
