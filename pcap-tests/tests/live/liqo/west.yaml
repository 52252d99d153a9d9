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
status: {phase: Running, podIP: 10.2.1.4}
---
apiVersion: v1
kind: Pod
metadata: {name: native, namespace: own}
status: {phase: Running, podIP: 10.2.1.5}
