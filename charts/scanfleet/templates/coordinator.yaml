{{- $role := list . "coordinator" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "scanfleet.metadata" $role | nindent 2 }}
  annotations:
    scanfleet/replicas-value: {{ .Values.coordinator.replicas | quote }}
spec:
  replicas: {{ include "scanfleet.replicas" (append $role "Deployment") }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "scanfleet.selector" $role | nindent 6 }}
  template:
    {{- include "scanfleet.memberPod" $role | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "scanfleet.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "scanfleet.labels" $role | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "scanfleet.selector" $role | nindent 4 }}
  ports:
    - {name: grpc, port: 8815, targetPort: grpc}
---
# Apart from the Service above, so that a load balancer does not publish the plain HTTP port.
apiVersion: v1
kind: Service
metadata:
  {{- include "scanfleet.metadata" $role | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "scanfleet.selector" $role | nindent 4 }}
  ports:
    - {name: http, port: 8816, targetPort: http}
