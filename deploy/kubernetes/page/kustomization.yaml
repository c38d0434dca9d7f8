# kubectl apply -k deploy/kubernetes/page: the workers, and the moderators' page
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../cpu, page.yaml]  # or ../gpu
images:
  - {name: veristream-page, newName: veristream, newTag: cpu}  # newName: the image that you pushed
