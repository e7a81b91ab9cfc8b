job "bad" {
  group "app" {
    count = -1
    task "work" {
      driver = "raw_exec"
      config { command = "true" }
    }
  }
}
