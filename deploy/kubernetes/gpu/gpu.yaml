apiVersion: apps/v1
kind: Deployment
metadata:
  name: veristream
spec:
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}  # there may be no spare GPU
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: veristream:gpu  # the image that you pushed
          resources:
            requests: {cpu: "6", memory: 8Gi, nvidia.com/gpu: 1}
            limits: {cpu: "6", memory: 12Gi, nvidia.com/gpu: 1}
