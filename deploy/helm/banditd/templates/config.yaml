{{- with .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "banditd.name" $ }}
  labels:
    {{- include "banditd.labels" $ | nindent 4 }}
data:
  bandits.toml: {{ toJson . }}
{{- end }}
