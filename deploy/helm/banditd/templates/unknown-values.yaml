{{- /* A misspelt value would otherwise be ignored in silence. */}}
{{- $placement := list "replicas" "port" "resources" "nodeSelector" "tolerations" "affinity" }}
{{- $known := dict
  "decider" (concat $placement (list "drainSeconds" "maxUnavailable"))
  "learner" $placement
  "image" (list "repository" "tag" "pullPolicy" "pullSecrets" "kernelCpu")
  "service" (list "type" "port" "annotations" "ipFamilyPolicy")
  "podMonitor" (list "enabled" "labels")
}}
{{- range $section, $names := $known }}
{{- range $name, $_ := index $.Values $section }}
{{- if not (has $name $names) }}
{{- fail (printf "There is no value %s.%s. That section takes %s." $section $name (join ", " $names)) }}
{{- end }}
{{- end }}
{{- end }}
