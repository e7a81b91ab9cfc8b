locals {
  look = <<-EOT
    echo "variable=$(test -n "$VAULT_TOKEN" && echo set)"
    echo "file=$(test -s secrets/vault_token && echo set)"
    echo "same=$(test "$VAULT_TOKEN" = "$(cat secrets/vault_token)" && echo yes)"
    echo "password=$PASSWORD"
    echo "identity=$(test -n "$NOMAD_TOKEN_own" && echo variable) $(ls secrets local | grep jwt)"
    test -z "$NOMAD_TOKEN_own" || python3 -c 'import base64, json, sys
    claims = json.loads(base64.urlsafe_b64decode(sys.argv[1].split(".")[1] + "=="))
    for name in "aud sub nomad_namespace nomad_job_id nomad_task nomad_allocation_id".split():
        print(name, claims[name], sep="=")
    print("minutes", (claims["exp"] - claims["iat"]) // 60, sep="=")' "$NOMAD_TOKEN_own"
  EOT
}

job "vault" {
  type = "batch"
  vault {
    cluster                = "default"
    change_mode            = "signal"
    change_signal          = "SIGUSR1"
    allow_token_expiration = true
  }
  reschedule { attempts = 0 }
  group "g" {
    restart { attempts = 0 }
    vault { role = "workloads" }
    task "inherits" {
      driver = "raw_exec"
      template {
        destination = "secrets/env"
        env         = true
        data        = "PASSWORD={{ with secret \"secret/data/db\" }}{{ .Data.data.password | toJSON }}{{ end }}"
      }
      config {
        command = "sh"
        args    = ["-c", local.look]
      }
    }
    task "hidden" {
      driver = "raw_exec"
      vault {
        env          = false
        disable_file = true
        change_mode  = "noop"
      }
      identity {
        name = "own"
        aud  = ["example.test"]
        env  = true
        file = true
        ttl  = "1h"

        filepath      = "local/own.jwt"
        change_mode   = "signal"
        change_signal = "SIGHUP"
      }
      config {
        command = "sh"
        args    = ["-c", local.look]
      }
    }
  }
}
