# kubectl apply -k deploy/kubernetes/cpu
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [worker.yaml, scaling.yaml]
images:
  - {name: veristream, newTag: cpu}  # add newName: the image that you pushed
configMapGenerator:
  - name: veristream
    literals:
      - VERISTREAM_KAFKA=kafka.kafka.svc.cluster.local:9092
      - VERISTREAM_REDIS=redis://redis:6379
