apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: e1}
    status: {addresses: [{type: InternalIP, address: 192.168.1.1}]}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: api-5d8-x
      namespace: shop
      labels: {app: api, pod-template-hash: 5d8}
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: api-5d8, controller: true}]
    status: {phase: Running, podIP: 10.1.0.1}
  - apiVersion: v1
    kind: Pod
    metadata: {name: db-0, namespace: shop, labels: {app: db}}
    status: {phase: Running, podIP: 10.1.0.2}
  - apiVersion: v1
    kind: Pod
    metadata: {name: db-1, namespace: shop, labels: {app: db}}
    status: {phase: Running, podIP: 10.1.0.3}
  - apiVersion: v1
    kind: Service
    metadata: {name: api, namespace: shop}
    spec:
      type: NodePort
      clusterIP: 10.96.0.1
      selector: {app: api}
      ports: [{port: 443, targetPort: 8443, nodePort: 30443}]
  - apiVersion: v1
    kind: Service
    metadata: {name: shell, namespace: shop}
    spec:
      type: NodePort
      clusterIP: 10.96.0.2
      selector: {app: api}
      ports: [{port: 2222, targetPort: 22, nodePort: 30022}]
  - apiVersion: v1
    kind: Service
    metadata: {name: db, namespace: shop}
    spec: {clusterIP: None, selector: {app: db}, ports: [{name: sql, port: 5432}]}
  - apiVersion: discovery.k8s.io/v1
    kind: EndpointSlice
    metadata: {name: db-x, namespace: shop, labels: {kubernetes.io/service-name: db}}
    addressType: IPv4
    ports: [{name: sql, port: 5432}]
    endpoints:
      - {addresses: [10.1.0.2], conditions: {ready: true}}
      - {addresses: [10.1.0.3], conditions: {ready: false}}
