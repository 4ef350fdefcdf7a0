global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # One job for all the servers of one database. Its name must begin with "lockyard".
  - job_name: lockyard
    static_configs:
      - targets: ["lockyard-1:7421", "lockyard-2:7421"]
