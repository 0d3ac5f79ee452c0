# Three nodes on a PostgreSQL of your own. Set the image and the values here, and the host in ingress.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, ingress.yaml, network-policy.yaml]
images:
  - name: valetkey
    newName: registry.example.com/valetkey
    newTag: 0.2.0
configMapGenerator:
  - name: valetkey
    literals:
      - VALETKEY_ISSUER=https://mcp.example.com
      # The ingress controller's addresses. If that is the whole pod network, rely on network-policy.yaml.
      - VALETKEY_TRUSTED_PROXY=10.244.0.0/16
      - VALETKEY_METRICS_LISTEN=0.0.0.0:8781
      - VALETKEY_LOG_FORMAT=json
