apiVersion: v1
kind: Service
metadata:
  name: {{ include "evalrun.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "evalrun.labels" . | nindent 4 }}
spec:
  selector: {{- include "evalrun.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.metrics.port }}, targetPort: metrics}
{{- if .Values.metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "evalrun.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{ include "evalrun.labels" . | fromYaml | merge (dict) .Values.metrics.serviceMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "evalrun.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.metrics.serviceMonitor.interval }}
      # Keeps each run's namespace label, which the operator's own would otherwise replace.
      honorLabels: true
{{- end }}
