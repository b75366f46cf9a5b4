{{- range $name, $_ := .Values.settings }}
{{- if has (lower $name | replace "-" "_") (list "redis_url" "api_key" "admin_key" "keys_file" "config" "role" "port" "learner_port" "drain_seconds" "data_dir") }}
{{- fail (printf "The chart sets %s itself. Remove it from settings: secrets go in the Secret, and values.yaml lists the rest." $name) }}
{{- end }}
{{- end }}
{{- range $role := list "decider" "learner" }}
{{- $own := get $.Values $role }}
{{- $decides := eq $role "decider" }}
{{- $port := include "banditd.text" $own.port }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "banditd.name" $ }}-{{ $role }}
  labels:
    {{- include "banditd.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $role }}
spec:
  {{- if not (kindIs "invalid" $own.replicas) }}
  replicas: {{ include "banditd.text" $own.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      {{- include "banditd.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  template:
    metadata:
      labels:
        {{- include "banditd.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $role }}
      {{- $annotations := dict "checksum/config" (sha256sum $.Values.config) "prometheus.io/scrape" "true" "prometheus.io/port" $port }}
      annotations: {{ include "banditd.texts" (mergeOverwrite $annotations $.Values.podAnnotations) }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # After its drain a decider finishes its requests. A learner writes its checkpoints.
      terminationGracePeriodSeconds: {{ if $decides }}{{ add $own.drainSeconds 10 }}{{ else }}60{{ end }}
      securityContext: {{ toJson $.Values.podSecurityContext }}
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      nodeSelector: {{ include "banditd.texts" $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      affinity: {{ toJson $own.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "banditd.selector" $ | nindent 14 }}
              app.kubernetes.io/component: {{ $role }}
      containers:
        - name: {{ $role }}
          image: "{{ include "banditd.text" $.Values.image.repository }}:{{ include "banditd.text" $.Values.image.tag | default $.Chart.AppVersion }}"
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [banditd, serve]
          {{- if $decides }}
          args: [--role, decider, --port, "{{ $port }}", --drain-seconds, {{ include "banditd.quoted" $own.drainSeconds }}]
          {{- else }}
          args: [--role, learner, --learner-port, "{{ $port }}"]
          {{- end }}
          env:
            - name: BANDITD_REDIS_URL
              valueFrom:
                secretKeyRef: {name: {{ include "banditd.quoted" $.Values.secret }}, key: BANDITD_REDIS_URL}
            {{- /* With a keys file /metrics takes a key, and both roles must know the same ones. */}}
            {{- if or $decides $.Values.keysSecret }}
            {{- range list "BANDITD_API_KEY" "BANDITD_ADMIN_KEY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ include "banditd.quoted" $.Values.secret }}, key: {{ . }}, optional: true}
            {{- end }}
            {{- end }}
            {{- if $.Values.keysSecret }}
            - {name: BANDITD_KEYS_FILE, value: /etc/banditd/keys/keys.toml}
            {{- end }}
            {{- if $.Values.config }}
            - {name: BANDITD_CONFIG, value: /etc/banditd/config/bandits.toml}
            {{- end }}
            {{- with $.Values.image.kernelCpu }}
            - {name: NUMBA_CPU_NAME, value: {{ include "banditd.quoted" . }}}
            - {name: NUMBA_CPU_FEATURES, value: ""}
            {{- end }}
            {{- range $name, $value := $.Values.settings }}
            {{- if not (kindIs "invalid" $value) }}
            - name: BANDITD_{{ upper $name | replace "-" "_" }}
              value: {{ include "banditd.quoted" $value }}
            {{- end }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ $port }}}
          # Five minutes, for a start that has to compile every policy.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $own.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            # For the copy of the compiled kernels, and the metrics of several workers.
            - {name: tmp, mountPath: /tmp}
            {{- if $.Values.keysSecret }}
            # As a folder: a file mounted by subPath is never updated.
            - {name: keys, mountPath: /etc/banditd/keys, readOnly: true}
            {{- end }}
            {{- if $.Values.config }}
            - {name: config, mountPath: /etc/banditd/config, readOnly: true}
            {{- end }}
            {{- range $.Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $.Values.keysSecret }}
        - {name: keys, secret: {secretName: {{ include "banditd.quoted" $.Values.keysSecret }}}}
        {{- end }}
        {{- if $.Values.config }}
        - {name: config, configMap: {name: {{ include "banditd.name" $ }}}}
        {{- end }}
        {{- range $.Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
