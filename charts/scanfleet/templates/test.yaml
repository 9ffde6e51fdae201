{{- $commands := dict "workers" (list "workers") }}
{{- with .Values.test.table }}
{{- $_ := set $commands "count" (list "count" .) }}
{{- end }}
{{- range $name, $command := $commands }}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "scanfleet.metadata" (list $ (printf "test-%s" $name)) | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "scanfleet.podSettings" $ | nindent 2 }}
  {{- include "scanfleet.scheduling" (list $ "coordinator") | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: {{ $name }}
      {{- include "scanfleet.containerSettings" $ | nindent 6 }}
      args: {{ toJson $command }}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {memory: 256Mi}
      env:
        - {name: SCANFLEET_SERVER, value: {{ include "scanfleet.url" $ | quote }}}
        {{- include "scanfleet.tokenVariable" $ | nindent 8 }}
      {{- if $.Values.tls.enabled }}
        - {name: SCANFLEET_CA_CERT, value: /etc/scanfleet/tls/ca.crt}
      volumeMounts:
        - {name: tls, mountPath: /etc/scanfleet/tls, readOnly: true}
  volumes:
    - name: tls
      secret:
        secretName: {{ include "scanfleet.tlsSecret" $ | quote }}
        items: [{key: ca.crt, path: ca.crt}]
      {{- end }}
{{- end }}
