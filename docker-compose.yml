x-banditd: &banditd
  build: .
  depends_on:
    redis:
      condition: service_healthy
  restart: unless-stopped

services:
  proxy:
    image: haproxy:3.2-alpine
    command: haproxy -f /etc/banditd/haproxy.cfg -f /etc/banditd/haproxy-deciders.cfg
    environment:
      PROXY_ADDRESS: ":8000"
    ports:
      - "127.0.0.1:8000:8000"
    volumes:
      - ./deploy:/etc/banditd:ro
    depends_on:
      decider:
        condition: service_healthy
    restart: unless-stopped

  decider:
    <<: *banditd
    environment:
      BANDITD_ROLE: decider
      BANDITD_REDIS_URL: &redis-url redis://redis:6379/0
      # Only this machine reaches the proxy. Set the keys before you publish it any wider.
      BANDITD_ALLOW_UNAUTHENTICATED: "true"
      BANDITD_API_KEY: ${BANDITD_API_KEY:-}
      BANDITD_ADMIN_KEY: ${BANDITD_ADMIN_KEY:-}
      BANDITD_CORS_ORIGINS: ${BANDITD_CORS_ORIGINS:-}
      BANDITD_ALLOWED_HOSTS: ${BANDITD_ALLOWED_HOSTS:-}
    deploy:
      replicas: 2

  learner:
    <<: *banditd
    environment:
      BANDITD_ROLE: learner
      BANDITD_REDIS_URL: *redis-url

  redis:
    image: redis:7-alpine
    # An acknowledged reward must outlast a power cut, and eviction would drop open decisions and leases.
    command: redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    volumes:
      - redis-data:/data
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 2s
      timeout: 2s
      retries: 60
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    ports:
      - "127.0.0.1:9090:9090"
    volumes:
      - ./deploy:/etc/prometheus:ro
      - prometheus-data:/prometheus
    restart: unless-stopped

volumes:
  redis-data:
  prometheus-data:
