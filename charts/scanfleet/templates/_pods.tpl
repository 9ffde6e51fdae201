{{/* The parts that pods share. */}}

{{- define "scanfleet.podSettings" -}}
# Service links would add variables named SCANFLEET_*, which the binary reads as settings.
enableServiceLinks: false
automountServiceAccountToken: false
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "scanfleet.podLabels" -}}
{{ merge (include "scanfleet.selector" . | fromYaml) (index (first .).Values (last .)).podLabels | toYaml }}
{{- end }}

{{- define "scanfleet.scheduling" -}}
{{- $role := index (first .).Values (last .) -}}
affinity:
  {{- if $role.affinity }}
  {{- toYaml $role.affinity | nindent 2 }}
  {{- else }}
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              {{- include "scanfleet.selector" . | nindent 14 }}
  {{- end }}
{{- range $key, $value := pick $role "nodeSelector" "tolerations" "priorityClassName" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "scanfleet.containerSettings" -}}
image: {{ include "scanfleet.image" (merge (dict) .Values.image (dict "tag" .Chart.AppVersion)) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
{{- end }}

{{/* Takes (list VARIABLE SECRET KEY). */}}
{{- define "scanfleet.secretVariable" -}}
- name: {{ first . }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ last . | quote }}}
{{- end }}

{{- define "scanfleet.tokenVariable" -}}
{{ include "scanfleet.secretVariable" (list "SCANFLEET_TOKEN" (include "scanfleet.authSecret" .) .Values.auth.tokenKey) }}
{{- end }}

{{/* A member's flags, as variables. */}}
{{- define "scanfleet.settings" -}}
{{- $root := first . -}}
{{- $values := $root.Values -}}
{{- $name := include "scanfleet.name" $root -}}
LISTEN: 0.0.0.0:8815
HTTP_LISTEN: 0.0.0.0:8816
ID: $(POD_NAME)
{{- /* An address is right at once, where DNS can lag. But a certificate is for names. */}}
{{- if not $values.tls.enabled }}
ADVERTISE: grpc://$(POD_IP):8815
{{- else if eq (last .) "worker" }}
ADVERTISE: grpc+tls://$(POD_NAME).{{ $name }}-worker.{{ include "scanfleet.domain" $root }}:8815
{{- else }}
ADVERTISE: {{ include "scanfleet.url" $root }}
{{- end }}
ALLOW: {{ $values.allow | default "*" | join "," | quote }}
CONFIG: /etc/scanfleet/config/{{ last . }}.toml
DRAIN_TIMEOUT: {{ $values.drainSeconds }}s
LOG: {{ $values.log.level | quote }}
LOG_FORMAT: {{ $values.log.format }}
ETCD: {{ include "scanfleet.etcdUrls" $root | quote }}
ETCD_PREFIX: {{ $values.etcd.prefix | default (printf "/scanfleet/%s/%s" $root.Release.Namespace $name) | quote }}
{{- if include "scanfleet.etcdSecret" $root }}
ETCD_CA_CERT: /etc/scanfleet/etcd/ca.crt
{{- if or $values.etcd.tls.clientCertificate (not $values.etcd.endpoints) }}
ETCD_CERT: /etc/scanfleet/etcd/tls.crt
ETCD_KEY: /etc/scanfleet/etcd/tls.key
{{- end }}
{{- end }}
{{- if $values.tls.enabled }}
CA_CERT: /etc/scanfleet/tls/ca.crt
TLS_CERT: /etc/scanfleet/tls/tls.crt
TLS_KEY: /etc/scanfleet/tls/tls.key
{{- end }}
{{- with $values.otlpEndpoint }}
OTLP_ENDPOINT: {{ quote . }}
{{- end }}
{{- if eq (last .) "coordinator" }}
PLAN_MEMORY: {{ $values.coordinator.planMemory | quote }}
{{- end }}
{{- end }}

{{- define "scanfleet.memberEnv" -}}
{{- $root := first . -}}
{{- $values := $root.Values -}}
- name: POD_NAME
  valueFrom:
    fieldRef: {fieldPath: metadata.name}
- name: POD_IP
  valueFrom:
    fieldRef: {fieldPath: status.podIP}
{{- range $name, $value := include "scanfleet.settings" . | fromYaml }}
- name: SCANFLEET_{{ $name }}
  value: {{ quote $value }}
{{- end }}
{{ include "scanfleet.secretVariable" (list "SCANFLEET_CLUSTER_TOKEN" (include "scanfleet.authSecret" $root) $values.auth.clusterTokenKey) }}
{{- if eq (last .) "coordinator" }}
{{ include "scanfleet.tokenVariable" $root }}
{{- end }}
{{- with $values.etcd.auth.existingSecret }}
{{ include "scanfleet.secretVariable" (list "SCANFLEET_ETCD_USER" . $values.etcd.auth.usernameKey) }}
{{ include "scanfleet.secretVariable" (list "SCANFLEET_ETCD_PASSWORD" . $values.etcd.auth.passwordKey) }}
{{- end }}
{{- end }}

{{/* The pod template of a coordinator or a worker. */}}
{{- define "scanfleet.memberPod" -}}
{{- $root := first . -}}
{{- $values := $root.Values -}}
{{- $role := index $values (last .) -}}
{{- $secrets := dict "config" (printf "%s-config" (include "scanfleet.roleName" .)) -}}
{{- with include "scanfleet.etcdSecret" $root }}{{ $_ := set $secrets "etcd" . }}{{ end -}}
{{- if $values.tls.enabled }}{{ $_ := set $secrets "tls" (include "scanfleet.tlsSecret" $root) }}{{ end -}}
{{- /* Server-side apply refuses a name that stands twice, so a later variable replaces an earlier one here. */ -}}
{{- $env := include "scanfleet.memberEnv" . | fromYamlArray -}}
{{- range $extra := concat $values.extraEnv $role.extraEnv -}}
{{- range $env }}{{ if eq .name $extra.name }}{{ $env = without $env . }}{{ end }}{{ end -}}
{{- $env = append $env $extra -}}
{{- end -}}
metadata:
  labels:
    {{- include "scanfleet.podLabels" . | nindent 4 }}
  annotations:
    checksum/config: {{ print (include "scanfleet.config" .) $values.tls.extraNames | sha256sum }}
    {{- with $role.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- include "scanfleet.podSettings" $root | nindent 2 }}
  {{- include "scanfleet.scheduling" . | nindent 2 }}
  serviceAccountName: {{ include "scanfleet.serviceAccount" . }}
  terminationGracePeriodSeconds: {{ $values.terminationGracePeriodSeconds }}
  containers:
    - name: {{ last . }}
      {{- include "scanfleet.containerSettings" $root | nindent 6 }}
      args: [{{ last . }}]
      env:
        {{- toYaml $env | nindent 8 }}
      {{- with $values.extraEnvFrom }}
      envFrom:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      ports:
        - {name: grpc, containerPort: 8815}
        - {name: http, containerPort: 8816}
      startupProbe:
        httpGet: {path: /healthz, port: http}
        periodSeconds: 1
        timeoutSeconds: 5
        failureThreshold: 120
      livenessProbe:
        httpGet: {path: /healthz, port: http}
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: http}
        periodSeconds: 2
        timeoutSeconds: 5
      {{- if eq (last .) "coordinator" }}
      lifecycle:
        # Keep accepting connections until every node has taken this pod out of the Service.
        preStop:
          sleep: {seconds: 5}
      {{- end }}
      resources:
        {{- toYaml $role.resources | nindent 8 }}
      volumeMounts:
        {{- range $name, $_ := $secrets }}
        - {name: {{ $name }}, mountPath: /etc/scanfleet/{{ $name }}, readOnly: true}
        {{- end }}
        {{- with $values.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    {{- range $name, $secret := $secrets }}
    - name: {{ $name }}
      secret: {secretName: {{ quote $secret }}}
    {{- end }}
    {{- with $values.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
