apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "evalrun.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "evalrun.labels" . | nindent 4 }}
---
# The operator reads no Secret and no ConfigMap, and cannot change a fleet's spec.
# It writes EvalRuns for fleets alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ include "evalrun.roleKind" . }}
metadata:
  {{- if .Values.namespaced }}
  namespace: {{ .Release.Namespace }}
  {{- end }}
  name: {{ include "evalrun.name" . }}
  labels: {{- include "evalrun.labels" . | nindent 4 }}
rules:
  - {apiGroups: [evalrun.dev], resources: [evalfleets], verbs: [get, list, watch]}
  - {apiGroups: [evalrun.dev], resources: [evalruns], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [evalrun.dev], resources: [evalruns/status, evalfleets/status], verbs: [update]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ include "evalrun.roleKind" . }}Binding
metadata:
  {{- if .Values.namespaced }}
  namespace: {{ .Release.Namespace }}
  {{- end }}
  name: {{ include "evalrun.name" . }}
  labels: {{- include "evalrun.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ include "evalrun.roleKind" . }}
  name: {{ include "evalrun.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "evalrun.name" . }}
    namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "evalrun.name" . }}-lease
  namespace: {{ .Release.Namespace }}
  labels: {{- include "evalrun.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "evalrun.name" . }}], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "evalrun.name" . }}-lease
  namespace: {{ .Release.Namespace }}
  labels: {{- include "evalrun.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "evalrun.name" . }}-lease
subjects:
  - kind: ServiceAccount
    name: {{ include "evalrun.name" . }}
    namespace: {{ .Release.Namespace }}
