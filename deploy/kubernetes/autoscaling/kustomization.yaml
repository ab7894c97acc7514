# Scales the base on the backlog. It needs KEDA, and the Prometheus Operator with a Prometheus in `monitoring`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../base
  - ../prometheus-operator
  - scalers.yaml

patches:
  # Otherwise each apply would scale them back to two.
  - target: {kind: Deployment, name: postroom-(enqueue|dispatcher|inbox-processor)}
    patch: '[{"op": "remove", "path": "/spec/replicas"}]'
