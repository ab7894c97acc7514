# A new release's pods exit until this has run; the old ones keep serving meanwhile.
apiVersion: batch/v1
kind: Job
metadata:
  name: postroom-migrate
spec:
  # A Job cannot be changed, so it has to be gone before the next release is applied.
  ttlSecondsAfterFinished: 300
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: postroom
          args: [migrate]
