# Runs train.py on four GPU nodes. The label is all that steadyrun asks of a job.
#
#   kubectl create configmap trainer --from-file=examples/train.py
#   kubectl apply -f examples/job.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: trainer
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: trainer
  labels:
    steadyrun.io/managed: "true"
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: trainer
          image: python:3.12-slim
          command: [sh, -c, 'pip install --quiet numpy && exec python /code/train.py "$@"', --]
          args: [/shared, --ranks=4]
          resources:
            limits:
              nvidia.com/gpu: 8
          volumeMounts:
            - {name: code, mountPath: /code}
            - {name: shared, mountPath: /shared}
      volumes:
        - name: code
          configMap: {name: trainer}
        - name: shared
          persistentVolumeClaim: {claimName: trainer}
