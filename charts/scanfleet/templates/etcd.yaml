{{- if not .Values.etcd.endpoints }}
{{- $role := list . "etcd" }}
{{- $name := include "scanfleet.roleName" $role }}
{{- $host := printf "$(POD_NAME).%s.%s" $name (include "scanfleet.domain" .) }}
{{- $members := list }}
{{- range $index, $member := include "scanfleet.etcdHosts" . | splitList " " }}
{{- $members = append $members (printf "%s-%d=https://%s:2380" $name $index $member) }}
{{- end -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "scanfleet.metadata" $role | nindent 2 }}
  annotations:
    scanfleet/replicas-value: {{ .Values.etcd.replicas | quote }}
spec:
  replicas: {{ .Values.etcd.replicas }}
  serviceName: {{ $name }}
  # No member is ready before a quorum has started.
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Retain}
  selector:
    matchLabels:
      {{- include "scanfleet.selector" $role | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "scanfleet.podLabels" $role | nindent 8 }}
      {{- with .Values.etcd.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "scanfleet.podSettings" . | nindent 6 }}
      {{- include "scanfleet.scheduling" $role | nindent 6 }}
      containers:
        - name: etcd
          image: {{ include "scanfleet.image" .Values.etcd.image | quote }}
          imagePullPolicy: {{ .Values.etcd.image.pullPolicy }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          command:
            - /usr/local/bin/etcd
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/etcd/data
            - --auto-compaction-mode=periodic
            - --auto-compaction-retention=1h
            - --initial-cluster={{ join "," $members }}
            - --initial-advertise-peer-urls=https://{{ $host }}:2380
            - --advertise-client-urls=https://{{ $host }}:2379
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            # Whoever can write to etcd can join the fleet, so clients and peers must show a certificate.
            {{- range list "" "peer-" }}
            - --{{ . }}client-cert-auth
            - --{{ . }}trusted-ca-file=/etc/etcd/tls/ca.crt
            - --{{ . }}cert-file=/etc/etcd/tls/tls.crt
            - --{{ . }}key-file=/etc/etcd/tls/tls.key
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: metrics, containerPort: 2381}
          # Not /health, which fails without a quorum: restarting the survivors would not bring one back.
          livenessProbe:
            tcpSocket: {port: metrics}
            initialDelaySeconds: 120
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /health, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.etcd.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
            - {name: tls, mountPath: /etc/etcd/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: {{ include "scanfleet.etcdSecret" . | quote }}}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.etcd.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.etcd.storage.size | quote }}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "scanfleet.metadata" $role | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "scanfleet.selector" $role | nindent 4 }}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
{{- end }}
