{{- if .Values.secrets }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "allroads.metadata" . | nindent 2 }}
data:
  {{- range $name, $value := .Values.secrets }}
  {{ $name | quote }}: {{ $value | b64enc | quote }}
  {{- end }}
{{- end }}
