apiVersion: apps/v1
kind: Deployment
metadata:
  name: veristream
spec:
  # No replicas here: scaling.yaml sets them.
  selector:
    matchLabels: {app.kubernetes.io/name: veristream}
  template:
    metadata:
      labels: {app.kubernetes.io/name: veristream}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # a Service called veristream-redis would set VERISTREAM_REDIS_* variables
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: veristream
          args: [worker]
          envFrom:
            - configMapRef: {name: veristream}
            - secretRef: {name: veristream, optional: true}  # VERISTREAM_KAFKA_PASSWORD and the like
          ports:
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: veristream
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: veristream}
