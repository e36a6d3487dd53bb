# Added to compose.yaml, on a host with the NVIDIA Container Toolkit.
services:
  pleura:
    image: pleura:cuda
    build:
      target: cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
