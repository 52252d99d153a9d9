apiVersion: v1
kind: Node
metadata:
  name: liqo-west
  labels: {liqo.io/type: virtual-node, liqo.io/remote-cluster-id: west}
---
apiVersion: v1
kind: Pod
metadata:
  name: db
  namespace: shop
  labels: {app: db}
status: {phase: Running, podIP: 10.1.0.10}
---
# The twin of the pod that runs in west.
apiVersion: v1
kind: Pod
metadata:
  name: worker
  namespace: shop
  labels: {app: worker, liqo.io/shadowPod: "true"}
spec: {nodeName: liqo-west}
status: {phase: Running, podIP: 10.2.0.30}
