apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: veristream-page
spec:
  replicas: 1  # a second would hand out the same posts
  serviceName: veristream-page
  selector:
    matchLabels: {app.kubernetes.io/name: veristream-page}
  template:
    metadata:
      labels: {app.kubernetes.io/name: veristream-page}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: page
          image: veristream-page
          args: [page, --page, "0.0.0.0:8080", --set, page_data=queue]
          envFrom:
            - configMapRef: {name: veristream}
            - secretRef: {name: veristream}  # with VERISTREAM_PAGE_MODERATORS
          ports:
            - {name: http, containerPort: 8080}
          volumeMounts:
            - {name: queue, mountPath: /home/veristream/queue}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
  volumeClaimTemplates:
    - metadata: {name: queue}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: veristream-page
spec:
  selector: {app.kubernetes.io/name: veristream-page}
  ports:
    - {name: http, port: 80, targetPort: http}
