# A Prometheus configuration for one server. The rules and the dashboard expect the job's name to be `papagan`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: papagan
    static_configs:
      - targets: ["127.0.0.1:8000"]
    # On a server with keys, give Prometheus one of its own:
    # authorization:
    #   credentials_file: /etc/prometheus/papagan.key
