# kubectl apply -k deploy/kubernetes/gpu
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../cpu]
patches:
  - path: gpu.yaml
