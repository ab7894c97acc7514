apiVersion: apps/v1
kind: Deployment
metadata:
  name: postroom-smtp
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: smtp}
  template:
    metadata:
      labels: {app.kubernetes.io/component: smtp}
    spec:
      containers:
        - name: postroom
          args: [run, smtp]
          ports:
            - {name: smtp, containerPort: 2525}
          # Connections still arrive for a moment after a pod has left its Service.
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}
---
apiVersion: v1
kind: Service
metadata:
  name: postroom-smtp
spec:
  selector: {app.kubernetes.io/component: smtp}
  ports:
    - {name: smtp, port: 2525, targetPort: smtp}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: postroom-smtp
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: smtp}
