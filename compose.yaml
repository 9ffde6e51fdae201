# A coordinator, two workers and etcd, reading the tables under one local directory.
#
#   export TABLES=/absolute/path SCANFLEET_TOKEN=$(openssl rand -hex 16)
#   docker compose up --build --wait
#   scanfleet scan "$TABLES/orders" --server grpc://localhost:8815
name: scanfleet

x-environment: &environment
  SCANFLEET_LISTEN: 0.0.0.0:8815
  SCANFLEET_HTTP_LISTEN: 0.0.0.0:8816
  SCANFLEET_ETCD: http://etcd:2379
  SCANFLEET_ALLOW: ${TABLES:?set it to the absolute path of a directory of tables}
  SCANFLEET_CLUSTER_TOKEN: members-${SCANFLEET_TOKEN:?set it to a secret of your choice}

x-member: &member
  build: .
  read_only: true
  cap_drop: [ALL]
  # Longer than the drain, which takes up to 25 seconds.
  stop_grace_period: 30s
  # The same path inside and out, since Iceberg metadata holds absolute paths.
  volumes: ["${TABLES}:${TABLES}:ro"]
  depends_on:
    etcd: { condition: service_healthy }
  healthcheck:
    test: [CMD, scanfleet, health, --server, "grpc://127.0.0.1:8815"]
    interval: 5s

services:
  etcd:
    image: quay.io/coreos/etcd:v3.6.5
    command:
      - etcd
      - --data-dir=/var/lib/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --auto-compaction-retention=1h
    volumes: ["etcd:/var/lib/etcd"]
    healthcheck:
      test: [CMD, etcdctl, endpoint, health]
      interval: 5s

  coordinator:
    <<: *member
    command: [coordinator, "--advertise=grpc://coordinator:8815"]
    environment:
      <<: *environment
      SCANFLEET_TOKEN: ${SCANFLEET_TOKEN}
    ports: ["127.0.0.1:8815:8815", "127.0.0.1:8816:8816"]

  worker-1: &worker
    <<: *member
    command: [worker, --id=worker-1, "--advertise=grpc://worker-1:8815"]
    environment: *environment
    mem_limit: 2g

  worker-2:
    <<: *worker
    command: [worker, --id=worker-2, "--advertise=grpc://worker-2:8815"]

volumes:
  etcd:
