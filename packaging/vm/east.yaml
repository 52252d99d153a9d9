apiVersion: v1
kind: Pod
metadata: {name: web}
status: {podIP: 10.1.0.10}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: nothing-in}
spec: {podSelector: {}}
