# East has one worker, and the node `edge` for its gateway. Its network plugin is flannel.
apiVersion: v1
kind: Node
metadata:
  name: worker
  annotations:
    flannel.alpha.coreos.com/backend-type: vxlan
    flannel.alpha.coreos.com/kube-subnet-manager: "true"
    flannel.alpha.coreos.com/public-ip: 192.168.1.10
spec: {podCIDR: 10.244.1.0/24}
status: {addresses: [{type: InternalIP, address: 192.168.1.10}]}
---
apiVersion: v1
kind: Node
metadata: {name: edge}
spec: {podCIDR: 10.244.9.0/24}
status: {addresses: [{type: InternalIP, address: 192.168.1.99}]}
---
apiVersion: v1
kind: Node
metadata:
  name: virtual-west
  labels: {liqo.io/type: virtual-node, liqo.io/remote-cluster-id: west}
---
apiVersion: v1
kind: Namespace
metadata:
  name: liqo-tenant-west
  labels: {liqo.io/tenant-namespace: "true", liqo.io/remote-cluster-id: west}
---
apiVersion: v1
kind: Pod
metadata:
  name: gw-west
  namespace: liqo-tenant-west
  labels: {networking.liqo.io/component: gateway}
spec: {nodeName: edge}
status: {phase: Running, podIP: 10.244.9.9}
---
# The label alone does not make a gateway.
apiVersion: v1
kind: Pod
metadata:
  name: impostor
  namespace: shop
  labels: {networking.liqo.io/component: gateway}
spec: {nodeName: edge}
status: {phase: Running, podIP: 10.244.9.10}
---
apiVersion: networking.liqo.io/v1beta1
kind: Configuration
metadata:
  name: west
  namespace: liqo-tenant-west
  labels: {liqo.io/remote-cluster-id: west}
spec:
  local: {cidr: {pod: [10.244.0.0/16], external: [10.70.0.0/16]}}
  remote: {cidr: {pod: [10.244.0.0/16], external: [10.70.0.0/16]}}
status:
  remote: {cidr: {pod: [10.71.0.0/16], external: [10.72.0.0/16]}}
---
apiVersion: offloading.liqo.io/v1beta1
kind: NamespaceOffloading
metadata: {name: offloading, namespace: shop}
spec: {}
status: {remoteNamespaceName: shop-east}
---
apiVersion: v1
kind: Pod
metadata: {name: client, namespace: shop}
spec: {nodeName: worker}
status: {phase: Running, podIP: 10.244.1.5}
---
apiVersion: v1
kind: Pod
metadata: {name: offloaded, namespace: shop, labels: {liqo.io/shadowPod: "true"}}
spec: {nodeName: virtual-west}
status: {phase: Running, podIP: 10.71.9.9}
