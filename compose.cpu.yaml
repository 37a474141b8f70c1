# No GPU: docker compose -f compose.yaml -f compose.cpu.yaml up
services:
  papagan:
    build:
      args:
        DEVICE: cpu
    image: papagan:cpu
    environment:
      PAPAGAN_DEVICE: cpu
    deploy: !reset null
