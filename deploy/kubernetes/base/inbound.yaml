# An LMTP target for your own mail server. docs/production.md says how to make it an MX instead.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: postroom-inbound
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: inbound}
  template:
    metadata:
      labels: {app.kubernetes.io/component: inbound}
    spec:
      containers:
        - name: postroom
          args: [run, inbound]
          env:
            - {name: POSTROOM_DATABASE_CONNECTIONS, value: "2"}
            - {name: POSTROOM_INBOUND_PROTOCOL, value: lmtp}
          ports:
            - {name: inbound, containerPort: 2526}
          # Connections still arrive for a moment after a pod has left its Service.
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}
---
apiVersion: v1
kind: Service
metadata:
  name: postroom-inbound
spec:
  selector: {app.kubernetes.io/component: inbound}
  ports:
    - {name: inbound, port: 2526, targetPort: inbound}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: postroom-inbound
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: inbound}
