{{- /* The rules that span several values. values.schema.json has the rest. */ -}}
{{- if not (or .Values.allow .Values.catalogs) }}
{{- fail "say what the fleet may read: --set allow=s3://BUCKET/PREFIX, or --set catalogs.NAME.uri=URL" }}
{{- end }}

{{- $needed := add .Values.drainSeconds 10 }}
{{- if lt (int64 .Values.terminationGracePeriodSeconds) $needed }}
{{- fail (printf "terminationGracePeriodSeconds must be at least %d, to cover drainSeconds" $needed) }}
{{- end }}

{{- with .Values.worker.autoscaling }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail "worker.autoscaling.minReplicas is more than maxReplicas" }}
{{- end }}
{{- end }}

{{- if not .Values.etcd.endpoints }}
{{- if .Values.etcd.auth.existingSecret }}
{{- fail "etcd.auth needs etcd.endpoints: the bundled etcd has certificates and no users" }}
{{- end }}
{{- $live := lookup "apps/v1" "StatefulSet" .Release.Namespace (include "scanfleet.roleName" (list . "etcd")) }}
{{- $members := dig "metadata" "annotations" "scanfleet/replicas-value" "" $live }}
{{- if and $members (ne $members (toString .Values.etcd.replicas)) }}
{{- fail (printf "etcd.replicas is fixed at installation, and was %s" $members) }}
{{- end }}
{{- end }}
