# Needs POSTROOM_OUTBOX_DATABASE_URL in the Secret.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: postroom-forwarder
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: forwarder}
  template:
    metadata:
      labels: {app.kubernetes.io/component: forwarder}
    spec:
      containers:
        - name: postroom
          args: [run, forwarder]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: postroom-forwarder
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: forwarder}
