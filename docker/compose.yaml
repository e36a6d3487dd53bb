# See docs/deployment.md.
name: pleura

services:
  pleura:
    image: pleura:cpu
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cpu
    user: ${PLEURA_USER:-1000:1000}
    volumes:
      - ${PLEURA_STUDIES:-studies}:/studies
    ports:
      # This machine only, until there is TLS.
      - ${PLEURA_LISTEN:-127.0.0.1}:${PLEURA_PORT:-8000}:8000
    init: true
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  studies:
