job "db" {
  group "db" {
    network {
      port "sql" {}
    }
    volume "data" {
      type   = "host"
      source = "data"
    }
    volume "postgres" {
      type      = "host"
      source    = "postgres"
      read_only = true
    }
    service {
      provider = "nomad"
      name     = "db"
      port     = "sql"
      check {
        type     = "tcp"
        interval = "2s"
        timeout  = "1s"
      }
    }
    task "init" {
      driver = "exec"
      lifecycle { hook = "prestart" }
      vault {}
      volume_mount {
        volume      = "data"
        destination = "/data"
      }
      volume_mount {
        volume      = "postgres"
        destination = "/opt/postgres"
      }
      template {
        destination = "secrets/password"
        data        = "{{ with secret \"secret/data/db\" }}{{ .Data.data.password }}{{ end }}"
      }
      config {
        command = "sh"
        args = ["-c", <<-EOT
          test -e /data/db/PG_VERSION || /opt/postgres/bin/initdb --no-sync --username app \
            --auth scram-sha-256 --pwfile ${NOMAD_SECRETS_DIR}/password /data/db
        EOT
        ]
      }
    }
    task "postgres" {
      driver       = "exec"
      kill_timeout = "30s"
      volume_mount {
        volume      = "data"
        destination = "/data"
      }
      volume_mount {
        volume      = "postgres"
        destination = "/opt/postgres"
      }
      config {
        command = "/opt/postgres/bin/postgres"
        args = [
          "-D", "/data/db",
          "-h", "${NOMAD_IP_sql}",
          "-p", "${NOMAD_PORT_sql}",
          "-k", "${NOMAD_TASK_DIR}",
          "-c", "shared_buffers=16MB",
        ]
      }
    }
  }
}
