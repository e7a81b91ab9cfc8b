job "periodic" {
  type = "batch"
  periodic {
    crons            = ["0 0 1 1 * 2090"]
    prohibit_overlap = true
  }
  task "t" {
    driver = "raw_exec"
    config {
      command = "sh"
      args    = ["-c", "env | grep -E '^NOMAD_(JOB|ALLOC_NAME|GROUP)'"]
    }
  }
}
