# West uses east's ranges, and its pods have the addresses of east's gateway and client.
apiVersion: v1
kind: Namespace
metadata:
  name: shop-east
  labels: {liqo.io/remote-cluster-id: east}
  annotations: {liqo.io/original-name: shop}
---
apiVersion: v1
kind: Pod
metadata:
  name: offloaded
  namespace: shop-east
  labels: {liqo.io/managed-by: shadowpod, offloading.liqo.io/origin: east}
status: {phase: Running, podIP: 10.244.9.9}
---
apiVersion: v1
kind: Pod
metadata: {name: native, namespace: own}
status: {phase: Running, podIP: 10.244.1.5}
---
apiVersion: networking.liqo.io/v1beta1
kind: Configuration
metadata:
  name: east
  namespace: liqo-tenant-east
  labels: {liqo.io/remote-cluster-id: east}
spec:
  local: {cidr: {pod: [10.244.0.0/16], external: [10.70.0.0/16]}}
  remote: {cidr: {pod: [10.244.0.0/16], external: [10.70.0.0/16]}}
status:
  remote: {cidr: {pod: [10.81.0.0/16], external: [10.82.0.0/16]}}
