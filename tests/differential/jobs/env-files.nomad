job "env-files" {
  type = "batch"
  reschedule { attempts = 0 }
  group "g" {
    restart { attempts = 0 }
    task "t" {
      driver = "raw_exec"
      env {
        E_OVER = "env"
        E_KEPT = "${E_BARE}"
      }
      template {
        destination = "secrets/first"
        env         = true
        data        = <<-EOT
          # A comment, and a blank line.

          E_BARE=a b
          export E_EXPORTED = spaced   # why
          E_DOUBLE="a\tb \"c\" \u00e9 # d"
          E_SINGLE='a\tb'
          E_JOINED="http://"host'/p'
          E_LIST=["p","q"]
          E_HASH=a#b
          E_EMPTY=
          E_DOLLAR=$${NOMAD_TASK_NAME} $HOME
          E_OVER=first
          E_TWICE=first
          E_VALUE={{ with nomadVar "nomad/jobs" }}{{ index . "with space" | toJSON }}{{ end }}
          E_MISSING={{ with nomadVar "nomad/jobs" }}{{ .absent }}{{ end }}
        EOT
      }
      template {
        destination     = "local/second"
        env             = true
        left_delimiter  = "[["
        right_delimiter = "]]"
        data            = "E_TWICE=second {{ }}\nE_SEEN=[[ env \"E_BARE\" ]]"
      }
      template {
        destination = "local/owned"
        data        = "x"
        uid         = 1234
        gid         = 4321
        perms       = "0640"
      }
      config {
        command = "sh"
        args    = ["-c", "env | grep ^E_; echo owner=$(stat -Lc '%u:%g %a' local/owned)"]
      }
    }
  }
  group "missing-key" {
    restart { attempts = 0 }
    task "t" {
      driver = "raw_exec"
      template {
        destination          = "local/out"
        data                 = "{{ with nomadVar \"nomad/jobs\" }}{{ .absent }}{{ end }}"
        error_on_missing_key = true
      }
      config { command = "true" }
    }
  }
}
