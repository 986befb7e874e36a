# For services on this machine. Copy this file and alerts.yml to the folder that they run in:
# Prometheus takes paths from where this file is.
global:
  scrape_interval: 2s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: clickloop
    file_sd_configs:
      - files: [.clickloop/targets/*.json, .clickloop/demo/targets/*.json]
        refresh_interval: 2s  # the folders may not be there yet to watch
