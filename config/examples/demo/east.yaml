# The shop. Its pods may call out, and nobody may call them.
---
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: shop, labels: {app: web}}
spec:
  serviceAccountName: web
  containers:
    - name: web
      image: web
status: {phase: Running, podIP: 10.1.0.10}
---
apiVersion: v1
kind: Pod
metadata: {name: reports, namespace: shop, labels: {app: reports}}
spec:
  containers:
    - name: reports
      image: reports
status: {phase: Running, podIP: 10.1.0.11}
---
apiVersion: v1
kind: Pod
metadata: {name: debug, namespace: shop, labels: {app: debug}}
spec:
  containers:
    - name: debug
      image: debug
status: {phase: Running, podIP: 10.1.0.12}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: no-callers, namespace: shop}
spec:
  podSelector: {}
  policyTypes: [Ingress]
