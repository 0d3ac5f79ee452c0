# For the file provider of Traefik 3. It asks valetkey about each request to the API at 127.0.0.1:8000.
http:
  routers:
    example-api:
      rule: Host(`api.example.com`)
      tls: {}
      middlewares: [example-api-secret, example-api-valetkey]
      service: example-api

  middlewares:
    example-api-secret:
      headers:
        customRequestHeaders:
          Valetkey-Resource-Secret: "THE_RESOURCE_SECRET"
    example-api-valetkey:
      forwardAuth:
        address: http://127.0.0.1:8780/v1/forward-auth
        # Or a caller could name another method and path.
        trustForwardHeader: false
        # These two replace a request's headers with the answer's, which takes out the credential and the secret too.
        authResponseHeaders: [Authorization, DPoP, X-API-Key, X-Forwarded-Method, X-Forwarded-Prefix, X-Forwarded-Uri]
        authResponseHeadersRegex: ^Valetkey-

  services:
    example-api:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:8000
