# Over compose.yaml: gives the trainer a GPU.
services:
  trainer:
    build:
      target: cuda
      args:
        TORCH_INDEX: ""
    environment:
      CLICKLOOP_TRAIN__DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
