apiVersion: 1
datasources:
  - name: Fairing
    uid: fairing
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      timeInterval: 15s
