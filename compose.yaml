# `docker compose up` serves Papağan on an NVIDIA GPU at http://localhost:8000. See docs/deployment.md.
name: papagan

services:
  papagan:
    build:
      context: .
      args:
        DEVICE: cuda
        GGUF: ${PAPAGAN_BUILD_GGUF:-0}
        LLAMA_CMAKE_ARGS: ${PAPAGAN_BUILD_LLAMA_ARGS:-}
    image: papagan:cuda
    ports:
      - "${PAPAGAN_HOST:-127.0.0.1}:${PAPAGAN_PORT:-8000}:8000"
    environment:
      PAPAGAN_MODEL: ${PAPAGAN_MODEL:-papagan-1.3b}
      # Not "auto": a container that has lost its GPU must fail, not carry on with the CPU.
      PAPAGAN_DEVICE: ${PAPAGAN_DEVICE:-cuda}
      # These pass through from the shell or from .env.
      HF_TOKEN:
      HF_HUB_OFFLINE:
      PAPAGAN_ADAPTER:
      PAPAGAN_ALLOW_HOST:
      PAPAGAN_ALLOW_ORIGIN:
      PAPAGAN_API_KEY:
      PAPAGAN_API_KEYS:
      PAPAGAN_BACKEND:
      PAPAGAN_CACHE_TOKENS:
      PAPAGAN_CHAT_TEMPLATE:
      PAPAGAN_CLIENT_TIMEOUT:
      PAPAGAN_DEMO_PASSWORD:
      PAPAGAN_DRAFTS:
      PAPAGAN_DTYPE:
      PAPAGAN_FORWARDED_ALLOW_IPS:
      PAPAGAN_GPU_MEMORY:
      PAPAGAN_KERNELS:
      PAPAGAN_LOG_REQUESTS:
      PAPAGAN_MAX_CONTEXT:
      PAPAGAN_MAX_QUEUE:
      PAPAGAN_MAX_SEQUENCES:
      PAPAGAN_QUANTIZE:
      PAPAGAN_ROOT_PATH:
      PAPAGAN_SERVED_MODEL_NAME:
      PAPAGAN_SHUTDOWN_TIMEOUT:
      PAPAGAN_THREADS:
      PAPAGAN_TRUNCATE_HISTORY:
      PAPAGAN_WEB:
    volumes:
      - hub:/cache/hub
      - kernels:/cache/kernels
      # A folder of your own models; without one, an empty volume.
      - ${PAPAGAN_MODELS_DIR:-models}:/models:ro
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${PAPAGAN_GPU:-0}"]
              capabilities: [gpu]
    restart: unless-stopped
    init: true
    # Longer than the server's own deadline for running requests.
    stop_grace_period: 35s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging:
      driver: local

volumes:
  hub:
  kernels:
  models:
