{{- $role := list . "worker" -}}
{{- $scaledByHand := eq .Values.worker.autoscaling.mode "none" -}}
# A StatefulSet for its names alone: groups are placed by worker id, so a restarted pod keeps its share.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "scanfleet.metadata" $role | nindent 2 }}
  {{- if $scaledByHand }}
  annotations:
    scanfleet/replicas-value: {{ .Values.worker.replicas | quote }}
  {{- end }}
spec:
  {{- if $scaledByHand }}
  replicas: {{ include "scanfleet.replicas" (append $role "StatefulSet") }}
  {{- end }}
  serviceName: {{ include "scanfleet.roleName" $role }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "scanfleet.selector" $role | nindent 6 }}
  template:
    {{- include "scanfleet.memberPod" $role | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "scanfleet.metadata" $role | nindent 2 }}
spec:
  clusterIP: None
  # A worker registers in etcd before it is ready, and its name must resolve by then.
  publishNotReadyAddresses: true
  selector:
    {{- include "scanfleet.selector" $role | nindent 4 }}
  ports:
    - {name: grpc, port: 8815, targetPort: grpc}
    - {name: http, port: 8816, targetPort: http}
