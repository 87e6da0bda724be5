{{- $config := fromYaml .Values.config }}
{{- if $config.Error }}
  {{- fail (printf "config is not valid YAML: %s" $config.Error) }}
{{- end }}
{{- $state := include "allroads.state" . }}
{{- $shared := gt (int .Values.replicas) 1 }}
{{- if and $shared (hasPrefix "sqlite" $state) }}
  {{- fail "Replicas cannot share SQLite: set `state: redis://...` in the config, or replicas: 1." }}
{{- end }}
{{- $claim := .Values.existingClaim | default (include "allroads.ownClaim" .) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "allroads.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if $claim }}
    {{- /* One writer at a time, and the volume mounts on one node. */}}
    type: Recreate
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "allroads.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "allroads.selector" . | nindent 8 }}
      annotations:
        {{- /* These are the settings that a reload cannot change. */}}
        {{- $log := pick ($config.log | default dict) "retention_days" "max_mb" }}
        checksum/restart: {{ list .Values.secrets $config.state $log | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: allroads
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --host=0.0.0.0
            - --port=8000
            - --workers={{ .Values.workers }}
          {{- with ternary .Values.existingSecret (include "allroads.name" .) (empty .Values.secrets) }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          {{- if and $shared (hasPrefix "${" $state) .Values.existingSecret }}
          {{- /* Without this key each replica would fall back on a SQLite of its own, so none starts. */}}
          {{- $variable := regexFind "\\w+" $state }}
          env:
            - name: {{ quote $variable }}
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.existingSecret }}, key: {{ quote $variable }}}
          {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/allroads, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: {{ include "allroads.name" . }}}
        - name: data
          {{- if $claim }}
          persistentVolumeClaim: {claimName: {{ quote $claim }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
