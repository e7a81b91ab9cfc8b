variable "image" {}
variable "scratch" {}

locals {
  tasks = {
    raw          = { driver = "raw_exec", signal = "", stubborn = "" }
    raw-chosen   = { driver = "raw_exec", signal = "SIGUSR1", stubborn = "" }
    raw-stubborn = { driver = "raw_exec", signal = "SIGTERM", stubborn = "yes" }
    exec         = { driver = "exec", signal = "", stubborn = "" }
    exec-chosen  = { driver = "exec", signal = "SIGHUP", stubborn = "" }
    docker       = { driver = "docker", signal = "", stubborn = "" }
    docker-quit  = { driver = "docker", signal = "SIGQUIT", stubborn = "" }
  }
}

job "signals" {
  dynamic "group" {
    for_each = local.tasks
    labels   = [group.key]
    content {
      shutdown_delay = "100ms"
      volume "scratch" {
        type   = "host"
        source = "scratch"
      }
      task "t" {
        driver         = group.value.driver
        kill_signal    = group.value.signal
        kill_timeout   = group.value.stubborn == "" ? "30s" : "2s"
        shutdown_delay = "100ms"
        dynamic "volume_mount" {
          for_each = group.value.driver == "raw_exec" ? [] : [1]
          content {
            volume      = "scratch"
            destination = "/scratch"
          }
        }
        template {
          destination = "local/run"
          data        = file("signals.sh")
        }
        config {
          image   = group.value.driver == "docker" ? var.image : null
          command = "sh"
          args = [
            "${NOMAD_TASK_DIR}/run",
            group.value.driver == "raw_exec" ? var.scratch : "/scratch/signals",
            group.value.stubborn,
          ]
        }
      }
    }
  }
}
