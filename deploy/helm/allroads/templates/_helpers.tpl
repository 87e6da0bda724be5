{{- define "allroads.name" -}}
{{- $name := ternary .Release.Name (printf "%s-allroads" .Release.Name) (contains "allroads" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "allroads.selector" -}}
app.kubernetes.io/name: allroads
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "allroads.metadata" -}}
name: {{ include "allroads.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "allroads.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}
