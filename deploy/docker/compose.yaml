# A cluster on one machine: a key, three workers, a model spread in two copies, and the server.
#
#   SHIMMER_API_KEY=... docker compose -f deploy/docker/compose.yaml up
name: shimmer

x-confined: &confined
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-coordinator: &coordinator
  <<: *confined
  build: {context: ../.., dockerfile: deploy/docker/Dockerfile, target: shimmer}
  volumes: ["key:/key:ro", "models:/var/lib/shimmer"]

x-worker: &worker
  <<: *confined
  build: {context: ../.., dockerfile: deploy/docker/Dockerfile, target: worker}
  # Left to themselves, three workers would each take most of this machine's memory.
  command: [--key-file, /key/cluster.key, --cache, "${SHIMMER_CACHE:-1G}"]
  # Docker's default seccomp profile refuses io_uring, and a worker then reads with threads. For
  # io_uring, name a copy of that profile which allows the three io_uring_* calls:
  # security_opt: ["no-new-privileges:true", "seccomp=./io_uring.json"]
  ulimits: {memlock: 67108864}
  restart: unless-stopped
  healthcheck: # Listening on port 7575.
    test: [CMD, grep, -qsE, ":1D97 0+:0000 0A", /proc/net/tcp, /proc/net/tcp6]
    interval: 5s
    start_period: 1m
  depends_on:
    key: {condition: service_completed_successfully}

services:
  key:
    <<: *coordinator
    entrypoint: [sh, -c, "test -e /key/cluster.key || shimmer key new /key/cluster.key"]
    volumes: ["key:/key"]
    network_mode: none

  # For a drive of its own, give a worker a folder that user 7575 owns in place of its volume.
  worker1:
    <<: *worker
    volumes: ["key:/key:ro", "store1:/var/lib/shimmer-worker"]
  worker2:
    <<: *worker
    volumes: ["key:/key:ro", "store2:/var/lib/shimmer-worker"]
  worker3:
    <<: *worker
    volumes: ["key:/key:ro", "store3:/var/lib/shimmer-worker"]

  # Resumes, or finds nothing to do, on later starts.
  spread:
    <<: *coordinator
    command:
      - spread
      - ${SHIMMER_MODEL:-hf://ibm-granite/granite-3.1-1b-a400m-instruct}
      - --name=${SHIMMER_NAME:-granite}
      - --copies=2
      - --workers=worker1:7575,worker2:7575,worker3:7575
      - --key-file=/key/cluster.key
    environment: [HF_TOKEN]
    depends_on:
      worker1: {condition: service_healthy}
      worker2: {condition: service_healthy}
      worker3: {condition: service_healthy}

  serve:
    <<: *coordinator
    command: [serve, "${SHIMMER_NAME:-granite}", --host=0.0.0.0, --key-file=/key/cluster.key]
    environment:
      SHIMMER_API_KEY: ${SHIMMER_API_KEY:?choose the key that clients must send}
    ports: ["127.0.0.1:8080:8080"]
    restart: unless-stopped
    # Time to save the prefix cache.
    stop_grace_period: 90s
    depends_on:
      spread: {condition: service_completed_successfully}

volumes:
  key:
  models:
  store1:
  store2:
  store3:
