variable "scratch" {}

locals {
  modes = {
    restart = { mode = null, signal = null }
    noop    = { mode = "noop", signal = null }
    default = { mode = "signal", signal = null }
    signal  = { mode = "signal", signal = "SIGUSR1" }
    script  = { mode = "script", signal = null }
    once    = { mode = "restart", signal = null }
  }
}

job "changes" {
  dynamic "group" {
    for_each = local.modes
    labels   = [group.key]
    content {
      task "t" {
        driver = "raw_exec"
        template {
          destination   = "local/value"
          data          = "{{ with nomadVar \"nomad/jobs/changes\" }}{{ .value }}{{ end }}"
          change_mode   = group.value.mode
          change_signal = group.value.signal
          once          = group.key == "once"
          splay         = "10ms"
          wait {
            min = "10ms"
            max = "100ms"
          }
          dynamic "change_script" {
            for_each = group.key == "script" ? [1] : []
            content {
              command       = "/bin/sh"
              args          = ["-c", "echo $NOMAD_TASK_NAME $(cat local/value) > ${var.scratch}/script; echo >> ${var.scratch}/changed"]
              timeout       = "1m"
              fail_on_error = true
            }
          }
        }
        config {
          command = "sh"
          args = ["-c", <<-EOT
            trap 'echo got=HUP $(cat local/value); echo >> ${var.scratch}/changed' HUP
            trap 'echo got=USR1 $(cat local/value); echo >> ${var.scratch}/changed' USR1
            trap 'echo got=INT $(cat local/value); exit 0' INT
            echo starts=$(cat local/value)
            if [ "$(cat local/value)" = 1 ]; then echo >> ${var.scratch}/ready; else echo >> ${var.scratch}/changed; fi
            if [ ${group.key} = noop ]; then
              until [ "$(cat local/value)" = 2 ]; do sleep 0.1; done; echo >> ${var.scratch}/changed
            fi
            while :; do sleep 0.1; done
          EOT
          ]
        }
      }
    }
  }
}
