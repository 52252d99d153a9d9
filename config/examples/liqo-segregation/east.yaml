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
---
apiVersion: v1
kind: Pod
metadata:
  name: queue
  namespace: shop
  labels: {app: queue}
status: {phase: Running, podIP: 10.1.0.11}
---
apiVersion: offloading.liqo.io/v1beta1
kind: NamespaceOffloading
metadata: {name: offloading, namespace: shop}
spec: {}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: queue-1
  namespace: shop
  labels:
    kubernetes.io/service-name: queue
    endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io
addressType: IPv4
endpoints: [{addresses: [10.1.0.11]}]
ports: [{port: 5672}]
