# Three NATS nodes, three servers and three agents on one machine. ops/cluster builds the image,
# makes the secrets, and sets the variables that this file uses.
version: "3.8"

x-member: &member
  image: ${ORCH_IMAGE:?start this with ops/cluster up}
  restart: unless-stopped
  # The name of a member that is down is not looked up elsewhere.
  dns: [127.0.0.1]

x-nats: &nats
  <<: *member
  command: nats-server --config /etc/orch/nats.conf
  environment: {NATS_STORE: '"/data"', NATS_PEM: '"/run/secrets/nats.pem"'}
  stop_signal: SIGINT

x-server: &server
  <<: *member
  command: orch server --listen 0.0.0.0:7400 --cluster-key /run/secrets/cluster.key
  env_file: ["${ORCH_SECRETS}/server.env"]
  environment: {ORCH_NATS_CA: /run/secrets/nats-ca.pem}
  secrets: [cluster.key, nats-ca.pem]

x-agent: &agent
  <<: *member
  command: orch agent --server https://server-1:7400,https://server-2:7400,https://server-3:7400
  env_file: ["${ORCH_SECRETS}/agent.env"]
  init: true

services:
  nats-1:
    <<: *nats
    env_file: ["${ORCH_SECRETS}/nats-1.env"]
    secrets: [{source: nats-1.pem, target: nats.pem}]
    volumes: ["nats-1:/data"]
  nats-2:
    <<: *nats
    env_file: ["${ORCH_SECRETS}/nats-2.env"]
    secrets: [{source: nats-2.pem, target: nats.pem}]
    volumes: ["nats-2:/data"]
  nats-3:
    <<: *nats
    env_file: ["${ORCH_SECRETS}/nats-3.env"]
    secrets: [{source: nats-3.pem, target: nats.pem}]
    volumes: ["nats-3:/data"]
  server-1: {<<: *server, hostname: server-1, volumes: ["server-1:/var/lib/orch"]}
  server-2: {<<: *server, hostname: server-2, volumes: ["server-2:/var/lib/orch"]}
  server-3: {<<: *server, hostname: server-3, volumes: ["server-3:/var/lib/orch"]}
  host-1: {<<: *agent, hostname: host-1, volumes: ["host-1:/var/lib/orch"]}
  host-2: {<<: *agent, hostname: host-2, volumes: ["host-2:/var/lib/orch"]}
  host-3: {<<: *agent, hostname: host-3, volumes: ["host-3:/var/lib/orch"]}

secrets:
  cluster.key: {file: "${ORCH_SECRETS}/cluster.key"}
  nats-ca.pem: {file: "${ORCH_SECRETS}/nats-ca.pem"}
  nats-1.pem: {file: "${ORCH_SECRETS}/nats-1.pem"}
  nats-2.pem: {file: "${ORCH_SECRETS}/nats-2.pem"}
  nats-3.pem: {file: "${ORCH_SECRETS}/nats-3.pem"}

networks:
  default: {internal: true}

volumes:
  nats-1:
  nats-2:
  nats-3:
  server-1:
  server-2:
  server-3:
  host-1:
  host-2:
  host-3:
