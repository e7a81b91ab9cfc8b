# Fields that leave a task as it is, and the files that its output goes to.
job "label" {
  id   = "settings"
  type = "batch"
  ui { description = "For people" }
  group "g" {
    network {
      device = "lo"
      port "p" {}
    }
    restart { render_templates = true }
    disconnect {
      lost_after = "1h"
      replace    = true
      reconcile  = "best_score"
    }
    task "t" {
      driver = "raw_exec"
      action "look" { command = "true" }
      logs {
        max_files     = 2
        max_file_size = 1
        disabled      = false
      }
      resources { secrets = 2 }
      config {
        command        = "sh"
        denied_envvars = ["UNSET"]
        args = ["-c", <<-EOT
          echo job=$NOMAD_JOB_ID $NOMAD_JOB_NAME
          head -c 2500000 /dev/zero | tr '\0' '\n' >&2
          until [ -s ../alloc/logs/t.stderr.2 ] && [ ! -e ../alloc/logs/t.stderr.0 ]; do sleep 0.1; done
          echo logs=$(ls ../alloc/logs)
        EOT
        ]
      }
    }
  }
}
