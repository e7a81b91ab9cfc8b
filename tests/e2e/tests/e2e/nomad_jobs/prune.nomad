job "prune" {
  type      = "sysbatch"
  namespace = "shop"
  periodic { cron = "@daily" }
  constraint {
    attribute = node.class
    operator  = "!="
    value     = "laptop"
  }

  task "prune" {
    driver = "raw_exec"
    config { command = "prune" }
  }
}
