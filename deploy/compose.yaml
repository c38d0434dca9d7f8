# One machine: docker compose -f deploy/compose.yaml up --build
name: veristream

x-veristream: &veristream
  image: veristream:cpu
  pull_policy: never
  environment: &addresses
    VERISTREAM_KAFKA: kafka:19092
    VERISTREAM_REDIS: redis://redis:6379
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:19092"]
      interval: 30s
      timeout: 20s
      start_period: 90s
      start_interval: 3s

  redis:
    image: redis:8.8
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --maxmemory, 1gb, --maxmemory-policy, volatile-lru]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  topics:
    <<: *veristream
    build: {context: .., dockerfile: deploy/Dockerfile, target: cpu}
    pull_policy: build
    command: [topics]
    depends_on:
      kafka: {condition: service_healthy}

  worker:
    <<: *veristream
    restart: unless-stopped
    stop_grace_period: 30s
    deploy: {replicas: 2}
    depends_on:
      topics: {condition: service_completed_successfully}
      redis: {condition: service_healthy}

  page:
    <<: *veristream
    profiles: [page]
    restart: unless-stopped
    command: [page, --page, "0.0.0.0:8080", --set, page_data=queue]
    environment:
      <<: *addresses
      VERISTREAM_PAGE_MODERATORS: ${VERISTREAM_PAGE_MODERATORS:-}
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["queue:/home/veristream/queue"]
    healthcheck: {disable: true}  # the image's is the worker's
    depends_on:
      topics: {condition: service_completed_successfully}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"  # to view only, and there is no account to guess
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboard.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboard.json:ro

volumes:
  kafka:
  redis:
  queue:
  prometheus:
