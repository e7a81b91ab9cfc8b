variable "program" { default = "exit 3" }

job "sick" {
  update {
    min_healthy_time  = "500ms"
    healthy_deadline  = "2s"
    progress_deadline = "3s"
    auto_revert       = true
  }
  group "app" {
    restart { attempts = 0 }
    task "work" {
      driver       = "raw_exec"
      kill_timeout = "1s"
      config {
        command = "sh"
        args    = ["-c", var.program]
      }
    }
  }
}
