{{- if .Values.roles.create }}
{{- range $name, $role := dict "viewer" (dict "into" (list "view" "edit" "admin") "verbs" (list "get" "list" "watch")) "editor" (dict "into" (list "edit" "admin") "verbs" (list "get" "list" "watch" "create" "update" "patch" "delete" "deletecollection")) }}
---
# Neither role can write a status, which would forge a score.
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ include "evalrun.roleKind" $ }}
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  {{- if $.Values.namespaced }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "evalrun.labels" $ | nindent 4 }}
    {{- if and $.Values.roles.aggregate (not $.Values.namespaced) }}
    {{- range $role.into }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
    {{- end }}
rules:
  - {apiGroups: [evalrun.dev], resources: [evalruns, evalfleets], verbs: {{ toJson $role.verbs }}}
{{- end }}
{{- end }}
