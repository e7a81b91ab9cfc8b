job "huge" {
  type = "batch"
  task "work" {
    driver = "raw_exec"
    config { command = "true" }
    resources { memory = 4000000 }
  }
}
