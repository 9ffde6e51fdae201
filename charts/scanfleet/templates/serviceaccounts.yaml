{{- range $role := list "coordinator" "worker" }}
{{- $account := (index $.Values $role).serviceAccount }}
{{- if $account.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "scanfleet.serviceAccount" (list $ $role) }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "scanfleet.labels" (list $ $role) | nindent 4 }}
  {{- with $account.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
