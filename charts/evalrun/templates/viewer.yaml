{{- with .Values.viewer }}
{{- if .enabled }}
{{- $runner := (include "evalrun.config" $ | fromYaml).runner }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "evalrun.viewer" $ }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "evalrun.viewerSelector" $ | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "evalrun.viewerSelector" $ | nindent 6 }}
  template:
    metadata:
      labels: {{- include "evalrun.viewerSelector" $ | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with .serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      imagePullSecrets: {{ toJson $runner.imagePullSecrets }}
      securityContext: {{ toJson $runner.podSecurityContext }}
      volumes: [{name: tmp, emptyDir: {}}]
      containers:
        - name: viewer
          image: {{ ternary $runner.images.slim $runner.images.cpu (empty .model) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command:
            - evalrun
            - view
            - {{ required "viewer.uri must name the runs' output.uri" .uri | quote }}
            - --host=0.0.0.0
            - --port={{ .port }}
            {{- range concat .hosts (list (include "evalrun.viewer" $) (printf "%s.%s.svc" (include "evalrun.viewer" $) $.Release.Namespace)) }}
            - {{ printf "--allow-host=%s" . | quote }}
            {{- end }}
            {{- range $flag, $value := pick . "model" "endpoint" }}
            {{- if $value }}
            - {{ printf "--%s=%s" $flag $value | quote }}
            {{- end }}
            {{- end }}
          env:
            - {name: HOME, value: /tmp}
            - {name: USER, value: evalrun}
            - name: EVALRUN_VIEW_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ required "viewer.tokenSecret must name a Secret with the key token" .tokenSecret | quote }}, key: token}
            {{- range .env }}
            - {{ toJson . }}
            {{- end }}
          {{- with .storageSecret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          ports: [{name: http, containerPort: {{ .port }}}]
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          resources: {{ .resources | default dict | toJson }}
          securityContext: {{- include "evalrun.restricted" $ | nindent 12 }}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "evalrun.viewer" $ }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "evalrun.viewerSelector" $ | nindent 4 }}
spec:
  selector: {{- include "evalrun.viewerSelector" $ | nindent 4 }}
  ports: [{name: http, port: 80, targetPort: http}]
{{- end }}
{{- end }}
