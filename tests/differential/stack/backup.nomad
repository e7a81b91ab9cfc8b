job "backup" {
  type = "batch"
  periodic {
    crons            = ["*/5 * * * * * *"]
    prohibit_overlap = true
  }
  group "backup" {
    volume "backups" {
      type   = "host"
      source = "backups"
    }
    volume "postgres" {
      type      = "host"
      source    = "postgres"
      read_only = true
    }
    task "dump" {
      driver = "exec"
      vault {}
      volume_mount {
        volume      = "backups"
        destination = "backups"
      }
      volume_mount {
        volume      = "postgres"
        destination = "/opt/postgres"
      }
      template {
        destination = "secrets/database.env"
        data        = file("database.env")
        env         = true
      }
      config {
        command = "sh"
        args = [
          "-c",
          "/opt/postgres/bin/pg_dump > local/dump && cp local/dump backups/${NOMAD_SHORT_ALLOC_ID}.sql",
        ]
      }
    }
  }
}
