# Postroom on one host. In this folder: ./write-env && docker compose up --detach --scale dispatcher=3
name: postroom

x-postroom: &postroom
  image: postroom:local
  pull_policy: never
  environment: &settings
    POSTROOM_DATABASE_URL: postgresql://postroom:${POSTGRES_PASSWORD:?run ./write-env first}@postgres/postroom
    POSTROOM_BROKER_URL: amqp://postroom:${RABBITMQ_PASSWORD:?run ./write-env first}@rabbitmq/
    POSTROOM_SECRET_KEYS: ${POSTROOM_SECRET_KEYS:?run ./write-env first}
    POSTROOM_PUBLIC_URL: ${POSTROOM_PUBLIC_URL:?run ./write-env first}
  # This file holds the providers' credentials and any other setting, such as the POSTROOM_OIDC_ variables.
  env_file: [{path: services.env, required: false}]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# No role publishes a port or has a container name, so each can be scaled.
# Their pools share PostgreSQL's default of 100 connections: docs/production.md has the sum.
x-role: &role
  <<: *postroom
  restart: unless-stopped
  # A send that is cut off has an unknown outcome, and is repeated.
  stop_grace_period: 2m
  depends_on:
    configure: {condition: service_completed_successfully}

services:
  migrate:
    <<: *postroom
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    pull_policy: build
    command: [migrate]
    depends_on:
      postgres: {condition: service_healthy}
      rabbitmq: {condition: service_healthy}

  configure:
    <<: *postroom
    # Every role waits for this job, and a change made in the console must not keep them from starting.
    command: [apply, --warn-on-conflict, /etc/postroom/postroom.yaml]
    volumes: ["./configuration:/etc/postroom:ro"]
    depends_on:
      migrate: {condition: service_completed_successfully}

  enqueue:
    <<: *role
    command: [run, enqueue]
    environment: {<<: *settings, POSTROOM_DATABASE_CONNECTIONS: "3"}

  dispatcher:
    <<: *role
    command: [run, dispatcher]
    environment: {<<: *settings, POSTROOM_DATABASE_CONNECTIONS: "4"}

  webhooks:
    <<: *role
    command: [run, webhooks]
    environment: {<<: *settings, POSTROOM_DATABASE_CONNECTIONS: "2"}

  inbox-processor:
    <<: *role
    # The IMAP poller is idle until a mailbox is configured, so it shares this container.
    command: [run, inbox-processor, imap]
    environment: {<<: *settings, POSTROOM_DATABASE_CONNECTIONS: "2"}

  api:
    <<: *role
    command: [run, api]
    environment: {<<: *settings, POSTROOM_DATABASE_CONNECTIONS: "4"}

  smtp:
    <<: *role
    command: [run, smtp]
    environment:
      <<: *settings
      POSTROOM_DATABASE_CONNECTIONS: "2"
      POSTROOM_SMTP_CERTIFICATE_FILE: /etc/postroom/smtp/tls.crt
      POSTROOM_SMTP_KEY_FILE: /etc/postroom/smtp/tls.key
    # ./write-env creates these two files. You can replace them at any time, and the role reads them again.
    volumes:
      - {type: bind, source: ./tls/smtp, target: /etc/postroom/smtp, read_only: true, bind: {create_host_path: false}}
    profiles: [smtp]

  # An LMTP target for a mail server on this host. The gateway hides the clients' addresses, which an MX needs.
  inbound:
    <<: *role
    command: [run, inbound]
    environment: {<<: *settings, POSTROOM_DATABASE_CONNECTIONS: "2", POSTROOM_INBOUND_PROTOCOL: lmtp}
    profiles: [inbound]

  # Needs POSTROOM_OUTBOX_DATABASE_URL in services.env.
  forwarder:
    <<: *role
    command: [run, forwarder]
    profiles: [forwarder]

  gateway:
    image: nginx:1.28-alpine
    restart: unless-stopped
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8081:8081", "127.0.0.1:2525:2525", "127.0.0.1:2526:2526"]

  postgres:
    image: postgres:18
    restart: unless-stopped
    shm_size: 256m
    environment:
      POSTGRES_USER: postroom
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # The check uses TCP, because the temporary server that sets the database up listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postroom]
      interval: 5s
      start_period: 1m

  rabbitmq:
    image: rabbitmq:4.2-management
    restart: unless-stopped
    # The data belongs to the node's name, which is derived from the host name.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: postroom
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD}
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/5672"]
      interval: 5s
      start_period: 2m

  mailpit:
    image: axllent/mailpit:v1.30.1
    restart: unless-stopped
    ports: ["127.0.0.1:8025:8025"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    volumes: ["../prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run ./write-env first}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/postroom.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ../grafana/datasource.yaml:/etc/grafana/provisioning/datasources/postroom.yaml:ro
      - ../grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/postroom.yaml:ro
      - ../grafana/postroom.json:/etc/grafana/dashboards/postroom.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

volumes:
  postgres:
  rabbitmq:
  prometheus:
  grafana:
