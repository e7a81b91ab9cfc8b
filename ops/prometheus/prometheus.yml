# Scrapes an orch cluster. docs/reference/metrics.md says how to make the four files that it names.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: orch-server
    scheme: https
    authorization:
      credentials_file: orch-token
    tls_config:
      ca_file: orch-ca.pem
    file_sd_configs:
      - files: [orch-servers.yml]

  - job_name: orch-agent
    file_sd_configs:
      - files: [orch-agents.yml]
