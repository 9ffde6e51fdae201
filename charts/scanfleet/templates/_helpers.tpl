{{/* Helpers that concern one role take (list $ ROLE). */}}

{{/* At most 40 characters, to leave room for a role and a StatefulSet's revision hash in a label. */}}
{{- define "scanfleet.name" -}}
{{- $name := contains "scanfleet" .Release.Name | ternary .Release.Name (printf "%s-scanfleet" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 40 | trimSuffix "-" -}}
{{- end }}

{{- define "scanfleet.roleName" -}}
{{ include "scanfleet.name" (first .) }}-{{ last . }}
{{- end }}

{{- define "scanfleet.domain" -}}
{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "scanfleet.scheme" -}}
{{ .Values.tls.enabled | ternary "grpc+tls" "grpc" }}
{{- end }}

{{- define "scanfleet.url" -}}
{{ include "scanfleet.scheme" . }}://{{ include "scanfleet.name" . }}.{{ include "scanfleet.domain" . }}:8815
{{- end }}

{{- define "scanfleet.image" -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag }}{{ end }}
{{- end }}

{{- define "scanfleet.releaseSelector" -}}
app.kubernetes.io/name: scanfleet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "scanfleet.selector" -}}
{{ include "scanfleet.releaseSelector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "scanfleet.labels" -}}
{{- $root := first . -}}
{{ include "scanfleet.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "scanfleet.metadata" -}}
name: {{ include "scanfleet.roleName" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "scanfleet.labels" . | nindent 2 }}
{{- end }}

{{- define "scanfleet.serviceAccount" -}}
{{- $account := (index (first .).Values (last .)).serviceAccount -}}
{{ $account.name | default ($account.create | ternary (include "scanfleet.roleName" .) "default") }}
{{- end }}

{{- define "scanfleet.authSecret" -}}
{{ .Values.auth.existingSecret | default (include "scanfleet.roleName" (list . "auth")) }}
{{- end }}

{{- define "scanfleet.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (include "scanfleet.roleName" (list . "tls")) }}
{{- end }}

{{/* Empty for an external etcd that needs no certificates. */}}
{{- define "scanfleet.etcdSecret" -}}
{{- $generated := empty .Values.etcd.endpoints | ternary (include "scanfleet.roleName" (list . "etcd-tls")) "" -}}
{{ .Values.etcd.tls.existingSecret | default $generated }}
{{- end }}

{{/* The host names of the bundled etcd's members, separated by spaces. */}}
{{- define "scanfleet.etcdHosts" -}}
{{- $name := include "scanfleet.roleName" (list . "etcd") -}}
{{- $hosts := list -}}
{{- range until (int .Values.etcd.replicas) -}}
{{- $hosts = append $hosts (printf "%s-%d.%s.%s" $name . $name (include "scanfleet.domain" $)) -}}
{{- end -}}
{{ join " " $hosts }}
{{- end }}

{{- define "scanfleet.etcdUrls" -}}
{{- $bundled := list -}}
{{- range include "scanfleet.etcdHosts" . | splitList " " -}}
{{- $bundled = append $bundled (printf "https://%s:2379" .) -}}
{{- end -}}
{{ .Values.etcd.endpoints | default $bundled | join "," }}
{{- end }}

{{/*
Takes (list $ ROLE KIND). After `kubectl scale`, applying any other count would undo it in Helm 3 and conflict
in Helm 4. So the live count stands until the value differs from the one last applied, which an annotation records.
*/}}
{{- define "scanfleet.replicas" -}}
{{- $root := first . -}}
{{- $role := index . 1 -}}
{{- $wanted := (index $root.Values $role).replicas | int | toString -}}
{{- $live := lookup "apps/v1" (last .) $root.Release.Namespace (include "scanfleet.roleName" (list $root $role)) -}}
{{- if eq $wanted (dig "metadata" "annotations" "scanfleet/replicas-value" "" $live) -}}
{{ $live.spec.replicas }}
{{- else -}}
{{ $wanted }}
{{- end -}}
{{- end }}

{{/* The role's configuration file. Workers get neither the catalogs' secrets nor the clients'. */}}
{{- define "scanfleet.config" -}}
{{- $values := (first .).Values -}}
{{- $tuning := dict -}}
{{- range $key, $value := $values.tuning -}}
{{- /* Helm reads every number of a values file as a float. */ -}}
{{- $_ := set $tuning $key (kindIs "float64" $value | ternary (int64 $value) $value) -}}
{{- end -}}
{{- $config := dict "stores" $values.stores "tuning" $tuning -}}
{{- if eq (last .) "coordinator" -}}
{{- $config = merge $config (pick $values "catalogs" "tokens") -}}
{{- end -}}
{{ toToml $config }}
{{- end }}

{{/* Takes (list $ SECRET NAMES). The Secret's present certificate, unless it was made for other names. */}}
{{- define "scanfleet.certificateSecret" -}}
{{- $root := first . -}}
{{- $secret := list $root (index . 1) -}}
{{- $names := last . | uniq -}}
{{- $live := lookup "v1" "Secret" $root.Release.Namespace (include "scanfleet.roleName" $secret) -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "scanfleet.metadata" $secret | nindent 2 }}
  annotations:
    scanfleet/names: {{ join "," $names | quote }}
type: kubernetes.io/tls
data:
  {{- if eq (join "," $names) (dig "metadata" "annotations" "scanfleet/names" "" $live) }}
  {{- toYaml $live.data | nindent 2 }}
  {{- else }}
  {{- $authority := genCA (printf "%s-ca" (include "scanfleet.roleName" $secret)) 3650 }}
  {{- $certificate := genSignedCert (include "scanfleet.roleName" $secret) (list "127.0.0.1") $names 3650 $authority }}
  ca.crt: {{ $authority.Cert | b64enc }}
  tls.crt: {{ $certificate.Cert | b64enc }}
  tls.key: {{ $certificate.Key | b64enc }}
  {{- end }}
{{- end }}
