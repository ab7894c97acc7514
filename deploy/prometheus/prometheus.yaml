# For Compose, whose DNS gives one address for each replica of a role.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: postroom
    dns_sd_configs:
      # Add smtp, inbound and forwarder if you start their profiles.
      - names: [enqueue, dispatcher, webhooks, inbox-processor, api]
        type: A
        port: 9464
        refresh_interval: 10s
    relabel_configs:
      - {source_labels: [__meta_dns_name], target_label: role}
