apiVersion: v1
kind: ConfigMap
metadata:
  name: lanework
data:
  LANEWORK_APP: examples.shop.tasks
  LANEWORK_LOG_FORMAT: json
  WEB_CONCURRENCY: "2"
