# The box logs in with a client certificate, as the user `picket`. It may ask for certificates, but
# approves none. The account `enroll` can only ask, and its token is lent for the first request.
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
