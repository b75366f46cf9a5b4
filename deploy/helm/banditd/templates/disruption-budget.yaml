# Learners need none: while there is no learner, decisions go on and the log waits.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "banditd.name" . }}-decider
  labels:
    {{- include "banditd.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ include "banditd.text" .Values.decider.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "banditd.selector" . | nindent 6 }}
      app.kubernetes.io/component: decider
