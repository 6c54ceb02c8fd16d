# A fleet on one machine: deploy/make-secrets.sh && docker compose up --build --wait
# See docs/operations.md.
name: packhouse

x-fleet: &fleet
  PACKHOUSE_DATABASE_URL: postgresql://packhouse:${POSTGRES_PASSWORD:?run deploy/make-secrets.sh}@postgres:5432/packhouse
  PACKHOUSE_REDIS_URL: redis://:${REDIS_PASSWORD:?run deploy/make-secrets.sh}@redis:6379/0
  PACKHOUSE_S3_ENDPOINT_URL: http://seaweedfs:8333
  PACKHOUSE_S3_BUCKET: packhouse
  PACKHOUSE_S3_ACCESS_KEY: packhouse
  PACKHOUSE_S3_SECRET_KEY: ${S3_SECRET_KEY:?run deploy/make-secrets.sh}

x-packhouse: &packhouse
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  env_file:
    - {path: packhouse.env, required: false}
  networks: [default, storage]
  volumes: [/var/lib/packhouse, /tmp]
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 2m

services:
  api:
    <<: *packhouse
    build: {context: ., dockerfile: deploy/Dockerfile, target: api}
    command: [serve, --host, 0.0.0.0, --port, "8400"]
    environment:
      <<: *fleet
      PACKHOUSE_TOKEN: ${PACKHOUSE_ADMIN_TOKEN:?run deploy/make-secrets.sh}
    ports: ["${PACKHOUSE_LISTEN:-127.0.0.1:8400}:8400"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8400/readyz', trust_env=False).raise_for_status()"]

  worker:
    <<: *packhouse
    build: {context: ., dockerfile: deploy/Dockerfile, target: worker}
    platform: linux/amd64 # coremltools has no Linux wheel for Arm
    command: [worker]
    environment: *fleet
    volumes: [/var/lib/packhouse, /tmp, "cache:/var/cache/packhouse"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import os, time; assert time.time() - os.path.getmtime(os.environ['PACKHOUSE_DATA_DIR'] + '/worker-alive') < 60"]
    stop_grace_period: 90s # longer than PACKHOUSE_DRAIN_SECONDS
    deploy:
      replicas: ${PACKHOUSE_WORKERS:-2}
      resources:
        limits: {memory: "${PACKHOUSE_WORKER_MEMORY:-20g}", pids: 2048}

  migrate:
    <<: *packhouse
    build: {context: ., dockerfile: deploy/Dockerfile, target: api}
    command: [migrate]
    environment: *fleet
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
      seaweedfs: {condition: service_healthy}

  # It holds a token and nothing else, so it can as well run on another machine.
  runner:
    <<: *packhouse
    profiles: [gpu]
    build:
      context: .
      dockerfile: deploy/Dockerfile
      target: runner
      args: {TORCH_INDEX: "${PACKHOUSE_RUNNER_TORCH_INDEX:-https://download.pytorch.org/whl/cu126}"}
    platform: linux/amd64
    hostname: gpu # the name that benchmarks call it by
    command: [runner, --server, "http://api:8400"]
    env_file: []
    environment:
      PACKHOUSE_TOKEN: ${PACKHOUSE_RUNNER_TOKEN:-}
    networks: [default]
    volumes: [/var/lib/packhouse, /var/cache/packhouse, /tmp]
    depends_on:
      api: {condition: service_healthy}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  postgres:
    image: postgres:17-bookworm
    restart: unless-stopped
    command: [postgres, -p, "5432", -c, listen_addresses=0.0.0.0, -c, max_connections=200]
    environment:
      POSTGRES_USER: packhouse
      POSTGRES_DB: packhouse
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-secrets.sh}
    networks: [storage]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *health
      # Over TCP: while the image sets up a new database, a temporary server answers on the socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, packhouse]

  # Keeps nothing: a message is only a job's id, and lost ones are sent again from Postgres.
  redis:
    image: redis:8-alpine
    restart: unless-stopped
    command: [redis-server, --bind, 0.0.0.0, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?run deploy/make-secrets.sh}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run deploy/make-secrets.sh}
    networks: [storage]
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, -e, -p, "6379", ping]

  seaweedfs:
    image: chrislusf/seaweedfs:4.21  # 4.12 to 4.20 can spin on a core while idle
    restart: unless-stopped
    command:
      - server
      - -dir=/data
      # Only S3 leaves the container.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
      - -s3.iam=false
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=10000
      - -volume.minFreeSpace=100MiB
      - -volume.preStopSeconds=0
    environment:
      AWS_ACCESS_KEY_ID: packhouse
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?run deploy/make-secrets.sh}
      WEED_JWT_SIGNING_KEY: &signing-key ${SEAWEEDFS_SIGNING_KEY:?run deploy/make-secrets.sh}
      WEED_JWT_FILER_SIGNING_KEY: *signing-key
      WEED_JWT_FILER_SIGNING_READ_KEY: *signing-key
      WEED_MASTER_VOLUME_GROWTH_COPY_1: "1"
    networks: [storage]
    volumes: ["artifacts:/data"]
    stop_grace_period: 1m
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

networks:
  default:
  storage:
    internal: true

volumes:
  artifacts:
  cache:
  postgres:
