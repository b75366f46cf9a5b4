# A job for the chart's pods, for a Prometheus without the Operator. With the Operator, set podMonitor.enabled.
scrape_configs:
  - job_name: banditd
    # The secret of a caller key for "*". Without a keys file, leave this out.
    authorization:
      credentials_file: /etc/prometheus/banditd/metrics-key
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - {role: pod, label: app.kubernetes.io/name=banditd}
    relabel_configs:
      - {action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: http}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
