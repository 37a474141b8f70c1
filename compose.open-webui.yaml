# Open WebUI at http://localhost:3000, with PAPAGAN_API_KEY set:
#   docker compose -f compose.yaml -f compose.open-webui.yaml up
services:
  papagan:
    environment:
      PAPAGAN_API_KEY: &key ${PAPAGAN_API_KEY:?choose a key and put it in .env, as PAPAGAN_API_KEY=...}
      # Open WebUI resends the whole chat with every turn.
      PAPAGAN_TRUNCATE_HISTORY: ${PAPAGAN_TRUNCATE_HISTORY:-true}

  open-webui:
    image: openwebui/open-webui:${OPEN_WEBUI_VERSION:-0.9.6}
    ports:
      - "${OPEN_WEBUI_HOST:-127.0.0.1}:${OPEN_WEBUI_PORT:-3000}:8080"
    environment:
      OPENAI_API_BASE_URL: http://papagan:8000/v1
      OPENAI_API_KEY: *key
      ENABLE_OLLAMA_API: "false"
      ENABLE_VERSION_UPDATE_CHECK: "false"
      # These send long English instructions that a small Turkish model cannot follow.
      ENABLE_TITLE_GENERATION: "false"
      ENABLE_TAGS_GENERATION: "false"
      ENABLE_FOLLOW_UP_GENERATION: "false"
    volumes:
      - open-webui:/app/backend/data
    depends_on:
      papagan:
        condition: service_healthy
    restart: unless-stopped
    logging:
      driver: local

volumes:
  open-webui:
