# docker compose -f compose.yaml -f compose.gpu.yaml up --detach
# One container takes all of the host's GPUs and runs a worker on each, so do not scale it.
x-cuda: &cuda
  image: distrf:cuda

services:
  # dask-cuda pins Dask, and all of a cluster must have the same.
  scheduler:
    <<: *cuda
    build:
      target: cuda
      args:
        CUDA: ${DISTRF_CUDA:-cuda13}
  client: *cuda
  worker:
    <<: *cuda
    command: distrf worker scheduler:8786 --host auto --device cuda ${DISTRF_WORKER_OPTIONS:-}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
