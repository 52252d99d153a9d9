# Access with a client certificate, as the user `picket`. That user may request certificates but not
# approve them. The account `enroll` can only request one: use its token for `picket enroll`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: enroll
  namespace: picket
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: picket-requester
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: picket-requester
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: picket-requester}
subjects:
  - {kind: ServiceAccount, name: enroll, namespace: picket}
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: picket}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: picket-certificate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: picket-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: picket}
