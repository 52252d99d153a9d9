# Access with a ServiceAccount token. The exporter may renew that account's token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: box
  namespace: picket
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: picket-box
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: picket-reader}
subjects:
  - {kind: ServiceAccount, name: box, namespace: picket}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: renew-own-token
  namespace: picket
rules:
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [box]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: renew-own-token
  namespace: picket
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: renew-own-token}
subjects:
  - {kind: ServiceAccount, name: box, namespace: picket}
