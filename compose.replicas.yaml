# One replica a GPU behind nginx: docker compose -f compose.yaml -f compose.replicas.yaml up
# For a third GPU, copy papagan-1 and change its name and device. nginx finds it by the alias.
services:
  papagan:
    ports: !reset []
    networks: &replica
      default:
        aliases: [replicas]

  papagan-1:
    extends: {file: compose.yaml, service: papagan}
    image: !reset null
    ports: !reset []
    networks: *replica
    deploy: !override
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["1"]
              capabilities: [gpu]

  nginx:
    image: nginx:1.30-alpine
    ports:
      - "${PAPAGAN_HOST:-127.0.0.1}:${PAPAGAN_PORT:-8000}:8000"
    volumes:
      - ./deploy/nginx/replicas.conf:/etc/nginx/conf.d/default.conf:ro
    restart: unless-stopped
    stop_grace_period: 35s
    logging:
      driver: local
