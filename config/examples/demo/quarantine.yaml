# Added to east halfway through the demo. It keeps reports away from the bank, whatever the bank allows.
apiVersion: policy.networking.k8s.io/v1alpha1
kind: AdminNetworkPolicy
metadata: {name: quarantine}
spec:
  priority: 10
  subject:
    pods:
      namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}
      podSelector: {matchLabels: {app: reports}}
  egress:
    - name: not-to-west
      action: Deny
      to: [{networks: [10.2.0.0/16]}]
