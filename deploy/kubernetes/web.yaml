apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 1
  selector:
    matchLabels: {app: lanework, role: web}
  template:
    metadata:
      labels: {app: lanework, role: web}
    spec:
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: web
          image: lanework-app
          command: [lanework, web, --host, 0.0.0.0, --port, "8000"]
          envFrom:
            - configMapRef: {name: lanework}
            - secretRef: {name: lanework}
          securityContext: {allowPrivilegeEscalation: false}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 256Mi}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          livenessProbe: # Not /healthz: a restart would not bring Redis back.
            tcpSocket: {port: http}
            initialDelaySeconds: 30
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: lanework, role: web}
  publishNotReadyAddresses: true # While Redis is away, /metrics must still say so.
  ports:
    - {name: http, port: 80, targetPort: http}
