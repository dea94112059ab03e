apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
spec:
  serviceName: redis
  replicas: 1
  selector:
    matchLabels: {app: lanework, role: redis}
  template:
    metadata:
      labels: {app: lanework, role: redis}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999}
      containers:
        - name: redis
          image: redis:7.4
          args:
            [redis-server, --appendonly, "yes", --maxmemory, 512mb, --maxmemory-policy, noeviction,
             --requirepass, $(REDISCLI_AUTH)]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: lanework, key: REDIS_PASSWORD}
          ports:
            - {name: redis, containerPort: 6379}
          resources:
            requests: {cpu: 250m, memory: 1280Mi}
            limits: {memory: 1280Mi} # Rewriting the append-only file can double its memory.
          readinessProbe:
            exec:
              command: [sh, -c, "redis-cli ping | grep -q PONG"]
          livenessProbe:
            tcpSocket: {port: redis}
            initialDelaySeconds: 30
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app: lanework, role: redis}
  ports:
    - {name: redis, port: 6379}
