job "everywhere" {
  type = "system"
  update { min_healthy_time = "200ms" }
  task "watch" {
    driver = "raw_exec"
    config {
      command = "sleep"
      args    = ["900"]
    }
  }
}
