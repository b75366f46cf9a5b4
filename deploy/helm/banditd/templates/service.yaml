apiVersion: v1
kind: Service
metadata:
  name: {{ include "banditd.name" . }}
  labels:
    {{- include "banditd.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "banditd.selector" . | nindent 4 }}
    app.kubernetes.io/component: decider
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
