variable "scratch" {}

locals {
  count = "echo $NOMAD_TASK_NAME >> ${var.scratch}/$NOMAD_GROUP_NAME; runs=$(wc -l < ${var.scratch}/$NOMAD_GROUP_NAME); "
}

job "failures" {
  type = "batch"
  reschedule { attempts = 0 }
  group "restarts" {
    restart {
      attempts = 2
      delay    = "100ms"
      interval = "1h"
      mode     = "fail"
    }
    task "t" {
      driver = "raw_exec"
      config {
        command = "sh"
        args    = ["-c", "${local.count} echo x >> local/kept; echo kept=$(wc -l < local/kept); exit 3"]
      }
    }
  }
  group "recovers" {
    restart { attempts = 0 }
    task "t" {
      driver = "raw_exec"
      restart {
        attempts = 3
        delay    = "100ms"
      }
      config {
        command = "sh"
        args    = ["-c", "${local.count} [ $runs = 2 ]"]
      }
    }
  }
  group "moves" {
    restart { attempts = 0 }
    reschedule {
      attempts       = 1
      interval       = "1h"
      delay          = "5s"
      delay_function = "exponential"
      max_delay      = "10s"
      unlimited      = false
    }
    task "t" {
      driver = "raw_exec"
      config {
        command = "sh"
        args    = ["-c", "${local.count} echo x >> local/kept; echo kept=$(wc -l < local/kept); exit 4"]
      }
    }
  }
  group "bad-init" {
    restart { attempts = 0 }
    task "init" {
      driver = "raw_exec"
      lifecycle { hook = "prestart" }
      config {
        command = "sh"
        args    = ["-c", "${local.count} exit 5"]
      }
    }
    task "main" {
      driver = "raw_exec"
      config {
        command = "sh"
        args    = ["-c", local.count]
      }
    }
    task "last" {
      driver = "raw_exec"
      lifecycle { hook = "poststop" }
      config {
        command = "sh"
        args    = ["-c", local.count]
      }
    }
  }
  group "sibling" {
    restart { attempts = 0 }
    task "fails" {
      driver = "raw_exec"
      config {
        command = "sh"
        args    = ["-c", "until [ -e ../alloc/up ]; do sleep 0.1; done; exit 6"]
      }
    }
    task "other" {
      driver = "raw_exec"
      config {
        command = "sh"
        args    = ["-c", "trap 'echo got=INT; exit 0' INT; touch ../alloc/up; while :; do sleep 0.1; done"]
      }
    }
  }
}
