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

{{/*
A value as text, with commas between a list's items. Helm reads each number of a values file as a float. It would print
2000000 as 2e+06, so numbers go through JSON. Past 2^53 it has lost digits, unless the number is as round as 1e18.
*/}}
{{- define "banditd.text" -}}
{{- if kindIs "string" . }}{{ . }}
{{- else if kindIs "slice" . }}{{ range $at, $item := . }}{{ if $at }},{{ end }}{{ include "banditd.text" $item }}{{ end }}
{{- else if kindIs "invalid" . }}
{{- else if and (kindIs "float64" .) (ge (maxf . (subf 0 .)) 9007199254740992.0) (ne . (float64 (printf "%.15g" .))) }}
{{- fail (printf "A number near %.6g has more digits than Helm keeps. Put it in quotes." .) }}
{{- else }}{{ toJson . }}
{{- end -}}
{{- end -}}

{{- define "banditd.quoted" -}}
{{- include "banditd.text" . | quote -}}
{{- end -}}

{{/* For labels, annotations and selectors, whose values Kubernetes takes only as text. A null leaves its entry out. */}}
{{- define "banditd.texts" -}}
{{- $texts := dict }}
{{- range $name, $value := . }}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $texts $name (include "banditd.text" $value) }}{{ end }}
{{- end }}
{{- toJson $texts -}}
{{- end -}}
