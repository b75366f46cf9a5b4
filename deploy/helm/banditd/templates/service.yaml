apiVersion: v1
kind: Service
metadata:
  name: {{ include "banditd.name" . }}
  labels:
    {{- include "banditd.labels" . | nindent 4 }}
  annotations: {{ include "banditd.texts" .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  {{- with .Values.service.ipFamilyPolicy }}
  ipFamilyPolicy: {{ . }}
  {{- end }}
  selector:
    {{- include "banditd.selector" . | nindent 4 }}
    app.kubernetes.io/component: decider
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
