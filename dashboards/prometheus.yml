# Scrapes the agents. `fairing hosts --json` gives each one's address as `metrics`.
scrape_configs:
  - job_name: fairing
    static_configs:
      - targets: ["127.0.0.1:9460"]
