job "reader" {
  type = "batch"
  task "work" {
    driver = "raw_exec"
    template {
      destination = "local/user"
      data        = "{{ with nomadVar \"nomad/jobs/reader\" }}{{ .user }}{{ end }}"
    }
    config {
      command = "cat"
      args    = ["local/user"]
    }
  }
}
