variable "scratch" {}

job "services" {
  migrate { max_parallel = 1 }
  meta { tier = "gold" }
  group "offers" {
    network {
      port "http" {}
      port "admin" { to = 9 }
    }
    service {
      provider = "nomad"
      port     = "http"
      tags     = ["plain", "${NOMAD_META_tier}", "at-${NOMAD_PORT_http}", "${node.datacenter}", "${meta.absent}", "${UNKNOWN}"]
    }
    service {
      provider     = "nomad"
      name         = "${NOMAD_JOB_NAME}-never-healthy"
      port         = "admin"
      address_mode = "host"
      canary_tags  = ["canary"]
      meta { key = "value" }
      canary_meta { key = "canary" }
      check_restart { limit = 0 }
      check {
        address_mode = "host"
        on_update    = "require_healthy"

        type     = "tcp"
        interval = "1s"
        timeout  = "1s"
      }
    }
    service {
      provider = "nomad"
      name     = "services-elsewhere"
      address  = "db.test"
      port     = "5432"
    }
    service {
      provider = "nomad"
      name     = "services-portless"
      task     = "t"
    }
    task "t" {
      driver = "raw_exec"
      env { OWN = "own" }
      service {
        provider = "nomad"
        port     = "http"
        tags     = ["${OWN}", "${NOMAD_TASK_NAME}"]
      }
      config {
        command = "sleep"
        args    = ["300"]
      }
    }
  }
  group "asks" {
    migrate {
      health_check     = "checks"
      min_healthy_time = "10s"
      healthy_deadline = "5m"
    }
    disconnect { stop_on_client_after = "1h" }
    task "t" {
      driver = "raw_exec"
      template {
        destination = "local/list"
        change_mode = "noop"
        wait {
          min = "100ms"
          max = "1s"
        }
        data = <<-EOT
          {{ range nomadServices }}{{ if .Name | regexMatch "^services-" }}{{ $name := .Name }}
          {{ $name }} tags={{ .Tags }}
          {{ range nomadService $name }}
          {{ $name }} at={{ .Address }}:{{ .Port }} {{ .Tags }} {{ .Name }} {{ .JobID }} {{ .Datacenter }} {{ .AllocID }}
          {{ end }}{{ end }}{{ end }}
          tagged={{ len (nomadService "gold.services-offers") }} {{ len (nomadService "other.services-offers") }}
          chosen={{ len (nomadService 2 "key" "services-offers") }}
        EOT
      }
      config {
        command = "sh"
        args = ["-c", <<-EOT
          until [ "$(grep -c ' at=' local/list)" = 5 ]; do sleep 0.1; done
          grep . local/list; echo > ${var.scratch}/listed; exec sleep 300
        EOT
        ]
      }
    }
  }
}
