variable "code" { default = 0 }

job "once" {
  type = "batch"
  group "work" {
    restart { attempts = 0 }
    reschedule { attempts = 0 }
    task "work" {
      driver = "raw_exec"
      config {
        command = "sh"
        args    = ["-c", "seq 3; exit ${var.code}"]
      }
    }
  }
}
