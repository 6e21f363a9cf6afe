apiVersion: 1
providers:
  - { name: Flawline, folder: Flawline, type: file, options: { path: /etc/flawline/dashboards } }
