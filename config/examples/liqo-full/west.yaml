apiVersion: networking.liqo.io/v1beta1
kind: Configuration
metadata:
  name: east
  namespace: liqo-tenant-east
  labels: {liqo.io/remote-cluster-id: east}
spec:
  local: {cidr: {pod: [10.1.0.0/16]}}
  remote: {cidr: {pod: [10.1.0.0/16]}}
status:
  remote: {cidr: {pod: [10.71.0.0/16]}}
---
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
status: {phase: Running, podIP: 10.1.0.30}
---
apiVersion: v1
kind: Pod
metadata:
  name: ledger
  namespace: bank
  labels: {app: ledger}
status: {phase: Running, podIP: 10.1.0.20}
