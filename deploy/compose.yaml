# valetkey on SQLite, behind Caddy. Copy env.example to .env, then: docker compose up --detach
name: valetkey

services:
  valetkey:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    environment:
      VALETKEY_ISSUER: https://${VALETKEY_DOMAIN:?set it in .env}
      VALETKEY_PROTECT: ${VALETKEY_PROTECT:-}
      VALETKEY_MASTER_KEY: ${VALETKEY_MASTER_KEY:-}
      # Caddy alone, and not the other containers of the network.
      VALETKEY_TRUSTED_PROXY: 172.29.87.2
    volumes:
      - data:/data
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s

  caddy:
    image: caddy:2
    restart: unless-stopped
    depends_on: [valetkey]
    environment:
      VALETKEY_DOMAIN: ${VALETKEY_DOMAIN}
      VALETKEY_BACKEND: valetkey:8780
    ports: ["80:80", "443:443", "443:443/udp"]
    networks:
      default:
        ipv4_address: 172.29.87.2
      public:
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data
    cap_drop: [ALL]
    cap_add: [NET_BIND_SERVICE]
    security_opt: ["no-new-privileges:true"]

networks:
  default:
    ipam:
      config:
        - subnet: 172.29.87.0/24
          # Keeps Caddy's address from being given to another container.
          ip_range: 172.29.87.128/25
  # Without IPv6 here, Docker relays every IPv6 visitor from the bridge's own address, and all share one sign-in limit.
  public:
    enable_ipv6: true
    ipam:
      config:
        - subnet: fd6b:9a1e:87c4::/64

volumes:
  data:
  certificates:
