{{- $name := include "scanfleet.name" . }}

{{- range list "coordinator" "worker" }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "scanfleet.metadata" (list $ (printf "%s-config" .)) | nindent 2 }}
data:
  {{ . }}.toml: {{ include "scanfleet.config" (list $ .) | b64enc | quote }}
{{- end }}

{{- if not .Values.auth.existingSecret }}
{{- $live := lookup "v1" "Secret" .Release.Namespace (include "scanfleet.authSecret" .) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "scanfleet.metadata" (list . "auth") | nindent 2 }}
data:
  {{- range list .Values.auth.tokenKey .Values.auth.clusterTokenKey }}
  {{ . }}: {{ dig "data" . (randAlphaNum 40 | b64enc) $live | quote }}
  {{- end }}
{{- end }}

{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
{{- $domain := include "scanfleet.domain" . }}
{{- $short := printf "%s.%s" $name .Release.Namespace }}
{{- $service := list $name $short (printf "%s.svc" $short) (printf "%s.%s" $name $domain) }}
{{- $names := concat $service (list (printf "*.%s-worker.%s" $name $domain) "localhost") .Values.tls.extraNames }}
---
{{ include "scanfleet.certificateSecret" (list . "tls" $names) }}
{{- end }}

{{- if not (or .Values.etcd.endpoints .Values.etcd.tls.existingSecret) }}
---
{{ include "scanfleet.certificateSecret" (list . "etcd-tls" (include "scanfleet.etcdHosts" . | splitList " ")) }}
{{- end }}
