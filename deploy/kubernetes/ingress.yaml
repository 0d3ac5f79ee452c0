# The controller must not buffer responses, must accept bodies of 5 MB, and must wait for your longest call.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: valetkey
spec:
  tls:
    - hosts: [mcp.example.com]
      secretName: valetkey-tls
  rules:
    - host: mcp.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: valetkey
                port: {name: http}
