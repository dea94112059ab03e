apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 2
  selector:
    matchLabels: {app: lanework, role: worker}
  template:
    metadata:
      labels: {app: lanework, role: worker}
    spec:
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: worker
          image: lanework-app
          command: [lanework, worker]
          envFrom:
            - configMapRef: {name: lanework}
            - secretRef: {name: lanework}
          securityContext: {allowPrivilegeEscalation: false}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          # The app has five minutes to start. The other probes begin after that.
          startupProbe:
            exec:
              command: [python, -m, lanework.workers.probe, worker, ready]
            periodSeconds: 10
            timeoutSeconds: 20
            failureThreshold: 30
          readinessProbe:
            exec:
              command: [python, -m, lanework.workers.probe, worker, ready]
            periodSeconds: 15
            timeoutSeconds: 20
            failureThreshold: 2
          # A worker that replaces its processes counts as stuck while the app starts again, if that is slow.
          livenessProbe:
            exec:
              command: [python, -m, lanework.workers.probe, worker, alive]
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 6
