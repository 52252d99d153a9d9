apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: shop
  labels: {app: web}
status: {phase: Running, podIP: 10.1.0.10}
---
apiVersion: v1
kind: Pod
metadata:
  name: cart
  namespace: shop
  labels: {app: cart}
status: {phase: Running, podIP: 10.1.0.11}
---
# Only HTTPS may go to west, and only where the namespace's own policies allow it.
apiVersion: policy.networking.k8s.io/v1alpha1
kind: AdminNetworkPolicy
metadata: {name: border}
spec:
  priority: 10
  subject: {namespaces: {}}
  egress:
    - action: Pass
      to: [{networks: [10.2.0.0/16]}]
      ports: [{portNumber: {protocol: TCP, port: 443}}]
    - action: Deny
      to: [{networks: [10.2.0.0/16]}]
---
apiVersion: policy.networking.k8s.io/v1alpha1
kind: BaselineAdminNetworkPolicy
metadata: {name: default}
spec:
  subject: {namespaces: {}}
  egress:
    - action: Deny
      to: [{networks: [10.2.0.0/16]}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web, namespace: shop}
spec:
  podSelector: {matchLabels: {app: web}}
  policyTypes: [Egress]
  egress: [{}]
