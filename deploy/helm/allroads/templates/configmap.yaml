apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "allroads.metadata" . | nindent 2 }}
data:
  {{- merge (dict "config.yaml" .Values.config) .Values.files | toYaml | nindent 2 }}
