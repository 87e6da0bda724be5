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

{{- /* The config's `state`. It stays a ${VARIABLE} where only the existing Secret can tell. */ -}}
{{- define "allroads.state" -}}
{{- $state := (fromYaml .Values.config).state | default "sqlite" | toString -}}
{{- if hasPrefix "${" $state -}}
  {{- $default := regexFind ":-[^}]*" $state | trimPrefix ":-" -}}
  {{- if or .Values.secrets (not .Values.existingSecret) -}}
    {{- $state = get (.Values.secrets | default dict) (regexFind "\\w+" $state) | default $default | default "sqlite" -}}
  {{- else if hasPrefix "redis" $default -}}
    {{- $state = $default -}}
  {{- end -}}
{{- end -}}
{{- $state -}}
{{- end -}}

{{- /* The name of the claim that the chart makes, if it makes one. Several replicas mean Redis. */ -}}
{{- define "allroads.ownClaim" -}}
{{- $redis := or (hasPrefix "redis" (include "allroads.state" .)) (gt (int .Values.replicas) 1) -}}
{{- if and .Values.persistence.enabled (not .Values.existingClaim) (not $redis) -}}
{{- include "allroads.name" . -}}
{{- end -}}
{{- end -}}
