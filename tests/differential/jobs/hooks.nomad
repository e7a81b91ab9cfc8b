variable "scratch" {}

locals {
  note = "note() { echo \"$NOMAD_TASK_NAME $*\" >> ${var.scratch}/$NOMAD_GROUP_NAME; }; after() { until grep -qs \"$1\" ${var.scratch}/$NOMAD_GROUP_NAME; do sleep 0.1; done; }; "
  wait = "trap 'note stopped; exit 0' INT; note runs; while :; do sleep 0.1; done"
}

job "hooks" {
  type = "batch"
  group "order" {
    task "init" {
      driver = "raw_exec"
      lifecycle { hook = "prestart" }
      config {
        command = "sh"
        args    = ["-c", "${local.note} after 'side runs'; note ends"]
      }
    }
    task "side" {
      driver = "raw_exec"
      lifecycle {
        hook    = "prestart"
        sidecar = true
      }
      config {
        command = "sh"
        args    = ["-c", "${local.note} trap 'exit 0' INT; note runs; while :; do sleep 0.1; done"]
      }
    }
    task "main" {
      driver = "raw_exec"
      config {
        command = "sh"
        args    = ["-c", "${local.note} after 'later runs'; note ends"]
      }
    }
    task "later" {
      driver = "raw_exec"
      lifecycle { hook = "poststart" }
      config {
        command = "sh"
        args    = ["-c", "${local.note} note runs"]
      }
    }
    task "last" {
      driver = "raw_exec"
      lifecycle { hook = "poststop" }
      config {
        command = "sh"
        args    = ["-c", "${local.note} note runs"]
      }
    }
  }
  group "leader" {
    task "leader" {
      driver = "raw_exec"
      leader = true
      config {
        command = "sh"
        args    = ["-c", "${local.note} after 'follower runs'; note ends"]
      }
    }
    task "follower" {
      driver = "raw_exec"
      config {
        command = "sh"
        args    = ["-c", "${local.note} ${local.wait}"]
      }
    }
  }
}
