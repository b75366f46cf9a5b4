{{- if (.Values.podMonitor).enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "banditd.name" . }}
  labels: {{ include "banditd.texts" (merge (dict) (.Values.podMonitor.labels | default dict) (include "banditd.labels" . | fromYaml)) }}
spec:
  # This label's value, banditd, is the job that the alerts expect.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "banditd.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      {{- with .Values.keysSecret }}
      authorization:
        credentials: {name: {{ include "banditd.quoted" . }}, key: metrics-key}
      {{- end }}
{{- end }}
