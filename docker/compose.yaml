# docker compose up --detach --scale worker=3
# docker compose run --rm client distrf train sales.parquet --target y --output model --detach
name: distrf

x-distrf: &distrf
  image: distrf:cpu
  pull_policy: never
  user: ${DISTRF_USER:-1000:1000}
  volumes:
    - ${DISTRF_DATA:-data}:/data
    - kernels:/var/cache/distrf

services:
  scheduler:
    <<: *distrf
    build:  # for all three services
      context: ..
      dockerfile: docker/Dockerfile
      target: cpu
      args:
        BASE_IMAGE: ${BASE_IMAGE:-python:3.12-slim}
        EXTRAS: ${DISTRF_EXTRAS-dashboard,plot,s3,tune}
    command: >-
      distrf scheduler --host 0.0.0.0 --dashboard-address 0.0.0.0:8787
      --state-dir /var/lib/distrf/jobs
    volumes:
      - ${DISTRF_DATA:-data}:/data
      - kernels:/var/cache/distrf
      - state:/var/lib/distrf
    environment:
      DASK_CONFIG: /etc/distrf/scheduler
    ports:
      - 127.0.0.1:${DISTRF_PORT:-8786}:8786
      - 127.0.0.1:${DISTRF_DASHBOARD_PORT:-8787}:8787
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8787/health')"]
      start_period: 30s
    restart: unless-stopped

  worker:
    <<: *distrf
    command: distrf worker scheduler:8786 --host auto ${DISTRF_WORKER_OPTIONS:-}
    environment:
      DASK_CONFIG: /etc/distrf/workers
    depends_on: [scheduler]
    restart: unless-stopped

  client:
    <<: *distrf
    profiles: [client]
    command: distrf jobs list
    environment:
      DISTRF_SCHEDULER: scheduler:8786
      DASK_DISTRF__OWNER: ${USER:-}
    depends_on: [scheduler]

volumes:
  data:
  kernels:
  state:
