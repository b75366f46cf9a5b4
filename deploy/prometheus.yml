global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files:
  - alerts*.yml

scrape_configs:
  # Each decider counts its own requests, so each is scraped directly and not through the proxy.
  - job_name: banditd
    dns_sd_configs:
      - names: [decider]
        type: A
        port: 8000
        refresh_interval: 10s
