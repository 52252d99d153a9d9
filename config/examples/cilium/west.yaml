apiVersion: v1
kind: Pod
metadata:
  name: ledger
  namespace: bank
  labels: {app: ledger}
status: {phase: Running, podIP: 10.2.0.20}
---
apiVersion: cilium.io/v2
kind: CiliumNetworkPolicy
metadata: {name: ledger, namespace: bank}
spec:
  endpointSelector: {matchLabels: {app: ledger}}
  ingress:
    - fromEndpoints:
        - matchLabels: {io.cilium.k8s.policy.cluster: east, io.kubernetes.pod.namespace: shop, app: web}
      toPorts: [{ports: [{port: "443", protocol: TCP}]}]
---
# A deny wins over every allow. With default deny off, it closes nothing else.
apiVersion: cilium.io/v2
kind: CiliumClusterwideNetworkPolicy
metadata: {name: no-ssh-out}
spec:
  endpointSelector: {}
  enableDefaultDeny: {egress: false}
  egressDeny:
    - toEntities: [world]
      toPorts: [{ports: [{port: "22", protocol: TCP}]}]
