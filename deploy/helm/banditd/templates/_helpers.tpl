{{/* Short enough for the longest suffix, "-learner". */}}
{{- define "banditd.name" -}}
{{- ternary .Release.Name (printf "%s-banditd" .Release.Name) (contains "banditd" .Release.Name) | trunc 55 | trimSuffix "-" -}}
{{- end -}}

{{- define "banditd.selector" -}}
app.kubernetes.io/name: banditd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "banditd.labels" -}}
{{ include "banditd.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* A setting's value as text. Through JSON, since Helm would print 2000000 as 2e+06. */}}
{{- define "banditd.setting" -}}
{{- if kindIs "string" . }}{{ . }}{{ else if kindIs "slice" . }}{{ join "," . }}{{ else }}{{ toJson . }}{{ end -}}
{{- end -}}
