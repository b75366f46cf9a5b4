{{- range $name, $_ := .Values.settings }}
{{- if has (lower $name | replace "-" "_") (list "redis_url" "api_key" "admin_key" "keys_file" "config" "role" "host" "port" "learner_port" "drain_seconds" "data_dir") }}
{{- fail (printf "The chart sets %s itself. Remove it from settings: secrets go in the Secret, and values.yaml lists the rest." $name) }}
{{- end }}
{{- end }}
{{- range $role := list "decider" "learner" }}
{{- $own := get $.Values $role }}
{{- $decides := eq $role "decider" }}
{{- $hasKeysFile := and $decides $.Values.keysSecret }}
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
  replicas: {{ $own.replicas }}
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
      annotations:
        {{- $annotations := dict "checksum/config" (sha256sum $.Values.config) "prometheus.io/scrape" "true" "prometheus.io/port" (toString $own.port) }}
        {{- mergeOverwrite $annotations $.Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # After its drain a decider finishes its requests. A learner writes its checkpoints.
      terminationGracePeriodSeconds: {{ if $decides }}{{ add $own.drainSeconds 10 }}{{ else }}60{{ end }}
      securityContext: {{ toJson $.Values.podSecurityContext }}
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      nodeSelector: {{ toJson $own.nodeSelector }}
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
          image: "{{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [banditd, serve]
          {{- if $decides }}
          args: [--role, decider, --port, "{{ $own.port }}", --drain-seconds, "{{ $own.drainSeconds }}"]
          {{- else }}
          args: [--role, learner, --learner-port, "{{ $own.port }}"]
          {{- end }}
          env:
            - name: BANDITD_REDIS_URL
              valueFrom:
                secretKeyRef: {name: {{ quote $.Values.secret }}, key: BANDITD_REDIS_URL}
            {{- if $decides }}
            {{- range list "BANDITD_API_KEY" "BANDITD_ADMIN_KEY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ quote $.Values.secret }}, key: {{ . }}, optional: true}
            {{- end }}
            {{- end }}
            {{- if $hasKeysFile }}
            - {name: BANDITD_KEYS_FILE, value: /etc/banditd/keys/keys.toml}
            {{- end }}
            {{- if $.Values.config }}
            - {name: BANDITD_CONFIG, value: /etc/banditd/config/bandits.toml}
            {{- end }}
            {{- with $.Values.image.kernelCpu }}
            - {name: NUMBA_CPU_NAME, value: {{ quote . }}}
            - {name: NUMBA_CPU_FEATURES, value: ""}
            {{- end }}
            {{- range $name, $value := $.Values.settings }}
            {{- if not (kindIs "invalid" $value) }}
            - name: BANDITD_{{ upper $name | replace "-" "_" }}
              value: {{ include "banditd.setting" $value | quote }}
            {{- end }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ $own.port }}}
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
            {{- if $hasKeysFile }}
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
        {{- if $hasKeysFile }}
        - {name: keys, secret: {secretName: {{ quote $.Values.keysSecret }}}}
        {{- end }}
        {{- if $.Values.config }}
        - {name: config, configMap: {name: {{ include "banditd.name" $ }}}}
        {{- end }}
        {{- range $.Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
