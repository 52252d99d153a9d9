apiVersion: v1
kind: Namespace
metadata:
  name: shop-east
  labels: {liqo.io/remote-cluster-id: east}
---
apiVersion: v1
kind: Pod
metadata:
  name: worker
  namespace: shop-east
  labels: {app: worker, liqo.io/managed-by: shadowpod, offloading.liqo.io/origin: east}
status: {phase: Running, podIP: 10.2.0.30}
---
apiVersion: v1
kind: Pod
metadata:
  name: ledger
  namespace: bank
  labels: {app: ledger}
status: {phase: Running, podIP: 10.2.0.20}
---
# An ingress rule that names its sources opens a hole in the border.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: ledger, namespace: bank}
spec:
  podSelector: {matchLabels: {app: ledger}}
  ingress:
    - from: [{ipBlock: {cidr: 10.1.0.0/16}}]
      ports: [{port: 443}]
