apiVersion: v1
kind: Node
metadata:
  name: virtual-west
  labels: {liqo.io/type: virtual-node, liqo.io/remote-cluster-id: west}
---
apiVersion: offloading.liqo.io/v1beta1
kind: NamespaceOffloading
metadata: {name: offloading, namespace: shop}
spec: {}
status: {remoteNamespaceName: shop-east}
---
apiVersion: v1
kind: Pod
metadata: {name: plain, namespace: management}
status: {phase: Running, podIP: 10.1.1.1}
---
apiVersion: v1
kind: Pod
metadata: {name: serving, namespace: shop, labels: {app: serving}}
status: {phase: Running, podIP: 10.1.1.2}
---
apiVersion: v1
kind: Pod
metadata: {name: private, namespace: shop}
status: {phase: Running, podIP: 10.1.1.3}
---
apiVersion: v1
kind: Pod
metadata: {name: offloaded, namespace: shop, labels: {liqo.io/shadowPod: "true"}}
spec: {nodeName: virtual-west}
status: {phase: Running, podIP: 10.2.1.4}
---
apiVersion: v1
kind: Service
metadata: {name: serving, namespace: shop}
spec: {selector: {app: serving}, ports: [{port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: serving-1
  namespace: shop
  labels:
    kubernetes.io/service-name: serving
    endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io
addressType: IPv4
endpoints: [{addresses: [10.1.1.2]}]
ports: [{port: 80}]
