global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The manager lists every agent. This is its `metrics` address.
  - job_name: fairing
    http_sd_configs:
      - url: http://127.0.0.1:9460/targets
        refresh_interval: 15s
