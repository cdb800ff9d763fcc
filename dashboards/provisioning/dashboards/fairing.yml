apiVersion: 1
providers:
  - name: Fairing
    folder: Fairing
    type: file
    options:
      path: /usr/share/fairing/dashboards
