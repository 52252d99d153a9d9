apiVersion: v1
kind: Pod
metadata:
  name: ledger
  namespace: bank
  labels: {app: ledger}
status: {phase: Running, podIP: 10.2.0.20}
