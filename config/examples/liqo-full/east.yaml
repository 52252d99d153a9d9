# Both clusters use 10.1.0.0/16, and each sees the other remapped.
apiVersion: networking.liqo.io/v1beta1
kind: Configuration
metadata:
  name: west
  namespace: liqo-tenant-west
  labels: {liqo.io/remote-cluster-id: west}
spec:
  local: {cidr: {pod: [10.1.0.0/16]}}
  remote: {cidr: {pod: [10.1.0.0/16]}}
status:
  remote: {cidr: {pod: [10.72.0.0/16]}}
---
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
status: {phase: Running, podIP: 10.72.0.30}
