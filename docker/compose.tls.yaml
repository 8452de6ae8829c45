# ../scheduler/make-certificates.sh certs
# DISTRF_USER=$(id -u) docker compose -f compose.yaml -f compose.tls.yaml up --detach
# Each service gets its own key and no other.
x-tls: &tls
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /run/secrets/ca.pem

services:
  scheduler:
    secrets: [ca.pem, scheduler.pem, scheduler.key]
    environment:
      <<: *tls
      DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /run/secrets/scheduler.pem
      DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /run/secrets/scheduler.key
  worker:
    secrets: [ca.pem, worker.pem, worker.key]
    environment:
      <<: *tls
      DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /run/secrets/worker.pem
      DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /run/secrets/worker.key
  client:
    secrets: [ca.pem, client.pem, client.key]
    environment:
      <<: *tls
      DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /run/secrets/client.pem
      DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /run/secrets/client.key

secrets:
  ca.pem:
    file: ${DISTRF_CERTS:-./certs}/ca.pem
  scheduler.pem:
    file: ${DISTRF_CERTS:-./certs}/scheduler.pem
  scheduler.key:
    file: ${DISTRF_CERTS:-./certs}/scheduler.key
  worker.pem:
    file: ${DISTRF_CERTS:-./certs}/worker.pem
  worker.key:
    file: ${DISTRF_CERTS:-./certs}/worker.key
  client.pem:
    file: ${DISTRF_CERTS:-./certs}/client.pem
  client.key:
    file: ${DISTRF_CERTS:-./certs}/client.key
