job "agent" {
  type      = "system"
  namespace = "shop"
  node_pool = "all"

  group "logs" {
    update { canary = 25 }
    network {
      port "metrics" {}
    }
    service {
      provider = "nomad"
      port     = "metrics"
      check {
        type     = "tcp"
        interval = "5s"
        timeout  = "2s"
      }
    }
    task "ship" {
      driver = "exec"
      config { command = "ship" }
      logs { max_files = 2 }
    }
  }

  task "probe" {
    driver = "raw_exec"
    config { command = "probe" }
  }
}
