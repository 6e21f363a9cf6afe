# A demo cell: docker compose -f docker/compose.yaml up --build
# Grafana is at http://localhost:3000, and the latest parts at http://localhost:8080.
name: flawline

x-image: &image
  build: { context: .., dockerfile: docker/Dockerfile, target: cpu }
  restart: unless-stopped

services:
  server:
    <<: *image
    environment:
      FLAWLINE_SERVE_MODELS: demo
      FLAWLINE_SERVE_PAGE: 0.0.0.0:8080
      # Only these containers and this machine's loopback reach it.
      FLAWLINE_SERVE_INSECURE: "1"
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080"]
    volumes: ["server:/var/lib/flawline"]
    stop_grace_period: 20s

  line:
    <<: *image
    entrypoint: [python, -m, flawline_demo.line, "server:50051", demo-line]
    healthcheck: { disable: true }
    init: true
    depends_on:
      server: { condition: service_healthy }

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/flawline/dashboards/latency.json
      # Grafana would otherwise call its makers.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/flawline.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/flawline.yaml:ro
      - ./grafana/dashboards:/etc/flawline/dashboards:ro

volumes:
  server:
  prometheus:
