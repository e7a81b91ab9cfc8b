variable "seconds" { default = "900" }

job "canary" {
  update {
    min_healthy_time = "200ms"
    canary           = 1
  }
  group "app" {
    count = 2
    task "work" {
      driver = "raw_exec"
      config {
        command = "sleep"
        args    = [var.seconds]
      }
    }
  }
}
