# The probe knows a scheduler by the first 32 characters of its pod's name, so keep this name short.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: scheduler
spec:
  replicas: 2
  selector:
    matchLabels: {app: lanework, role: scheduler}
  template:
    metadata:
      labels: {app: lanework, role: scheduler}
    spec:
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: scheduler
          image: lanework-app
          command: [lanework, scheduler]
          envFrom:
            - configMapRef: {name: lanework}
            - secretRef: {name: lanework}
          securityContext: {allowPrivilegeEscalation: false}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 512Mi}
          # The app has five minutes to start. The other probes begin after that.
          startupProbe:
            exec:
              command: [python, -m, lanework.workers.probe, scheduler, ready]
            periodSeconds: 10
            timeoutSeconds: 20
            failureThreshold: 30
          readinessProbe:
            exec:
              command: [python, -m, lanework.workers.probe, scheduler, ready]
            periodSeconds: 15
            timeoutSeconds: 20
            failureThreshold: 2
          livenessProbe:
            exec:
              command: [python, -m, lanework.workers.probe, scheduler, alive]
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 4
