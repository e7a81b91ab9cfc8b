variable "image" {}

job "environment" {
  name      = "Another name"
  type      = "batch"
  region    = "global"
  namespace = "default"
  priority  = 60
  meta {
    from-job = "job"
    level    = "job"
    a_b      = "${NOMAD_ALLOC_INDEX} ${node.datacenter} ${NOMAD_CPU_LIMIT}"
  }
  group "processes" {
    count = 2
    meta = { level = "group", "dotted.key" = "dot" }
    network {
      port "http" {}
      port "web-ui" { to = 8080 }
    }
    task "raw" {
      driver = "raw_exec"
      meta { level = "task" }
      env {
        EMPTY           = ""
        NOMAD_DC        = "overridden"
        FOLDER          = "${NOMAD_TASK_DIR}"
        lower-and-dash  = 1
      }
      resources {
        cpu        = 501
        memory     = 64
        memory_max = 128
      }
      config { command = "env" }
    }
    task "exec" {
      driver = "exec"
      config { command = "env" }
    }
  }
  group "container" {
    network {
      port "http" { to = 80 }
      port "same" {}
      port "fixed" { static = 18082 }
    }
    task "docker" {
      driver = "docker"
      config {
        image   = var.image
        command = "env"
        ports   = ["http", "same"]
      }
    }
  }
  group "old-ports" {
    task "first" {
      driver = "raw_exec"
      config { command = "env" }
      resources {
        network {
          mbits = 1
          port "own" {}
        }
      }
    }
    task "second" {
      driver = "docker"
      config {
        image    = var.image
        command  = "env"
        port_map = { db = 5432 }
      }
      resources {
        network {
          port "db" {}
        }
      }
    }
  }
}
