{{- with .Values.metrics.alerts }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "evalrun.name" $ }}
  namespace: {{ $.Release.Namespace }}
  labels: {{ include "evalrun.labels" $ | fromYaml | merge (dict) .labels | toJson }}
spec: {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.metrics.dashboards }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "evalrun.name" $ }}-dashboards
  namespace: {{ .namespace | default $.Release.Namespace }}
  labels: {{ include "evalrun.labels" $ | fromYaml | merge (dict) .labels | toJson }}
  annotations: {{ .annotations | default dict | toJson }}
data: {{- ($.Files.Glob "files/dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
{{- end }}
