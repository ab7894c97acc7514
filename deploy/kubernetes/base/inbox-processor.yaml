apiVersion: apps/v1
kind: Deployment
metadata:
  name: postroom-inbox-processor
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: inbox-processor}
  template:
    metadata:
      labels: {app.kubernetes.io/component: inbox-processor}
    spec:
      containers:
        - name: postroom
          # The IMAP poller is idle until a mailbox is configured, so it shares these pods.
          args: [run, inbox-processor, imap]
          env:
            - {name: POSTROOM_DATABASE_CONNECTIONS, value: "2"}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: postroom-inbox-processor
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: inbox-processor}
