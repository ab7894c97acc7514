# Expects a Secret named postroom, with POSTROOM_DATABASE_URL, POSTROOM_BROKER_URL, POSTROOM_SECRET_KEYS and the
# providers' credentials. For staff sign-in, add the three POSTROOM_OIDC_ variables of docs/access.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - migrate.yaml
  - enqueue.yaml
  - dispatcher.yaml
  - webhooks.yaml
  - inbox-processor.yaml
  - api.yaml
  # - smtp.yaml
  # - inbound.yaml
  # - forwarder.yaml

images:
  - {name: postroom, newName: registry.example.com/postroom, newTag: 0.1.0}

configMapGenerator:
  - name: postroom
    literals:
      - POSTROOM_PUBLIC_URL=https://mail.example.com

labels:
  - pairs: {app.kubernetes.io/name: postroom}
    includeSelectors: true

patches:
  - {path: every-pod.yaml, target: {kind: Deployment|Job}}
  - {path: every-role.yaml, target: {kind: Deployment}}
