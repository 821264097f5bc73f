apiVersion: v2
name: steadyrun
description: Finds the failing node in a GPU cluster, excludes it, and retries the job
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
keywords: [gpu, training, fault-recovery]
