job "cron" {
  type = "batch"
  periodic {
    crons            = ["0 3 29 2 *"]
    prohibit_overlap = true
  }
  task "work" {
    driver = "raw_exec"
    config { command = "true" }
  }
}
