variable "scratch" {}

job "consul" {
  group "offers" {
    # In place of the one that Nomad adds, which asks for a newer Consul.
    constraint {
      attribute = "${attr.consul.version}"
      semver    = ">= 1.7.0"
    }
    network {
      port "http" {}
    }
    service {
      name                = "consul-web"
      port                = "http"
      task                = "t"
      cluster             = "default"
      tags                = ["b", "a", "${NOMAD_GROUP_NAME}"]
      enable_tag_override = false
      meta { tier = "gold" }
      weights { passing = 1 }
      check {
        type                     = "script"
        task                     = "t"
        command                  = "/bin/sh"
        args                     = ["-c", "echo $0 $NOMAD_TASK_NAME $OWN $(cat local/file) > ${var.scratch}/checked", "${NOMAD_GROUP_NAME}"]
        interval                 = "1s"
        timeout                  = "30s"
        initial_status           = "critical"
        notes                    = "For people"
        success_before_passing   = 0
        failures_before_critical = 0
        failures_before_warning  = 0
        check_restart {
          limit           = 0
          ignore_warnings = true
        }
      }
    }
    task "t" {
      driver = "raw_exec"
      env { OWN = "own" }
      template {
        destination = "local/file"
        data        = "file"
      }
      config {
        command = "sleep"
        args    = ["300"]
      }
    }
  }
  group "sick" {
    constraint {
      attribute = "${attr.consul.version}"
      semver    = ">= 1.7.0"
    }
    network {
      port "closed" {}
    }
    service {
      name = "consul-sick"
      tagged_addresses { wan = "127.0.0.2" }
      port = "closed"
      check {
        type     = "tcp"
        interval = "1s"
        timeout  = "1s"
      }
    }
    task "t" {
      driver = "raw_exec"
      config {
        command = "sleep"
        args    = ["300"]
      }
    }
  }
  group "asks" {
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
          {{ range service "consul-web" }}
          web={{ .Name }} {{ .Address }}:{{ .Port }} {{ .Tags }} {{ .Status }} {{ .ServiceMeta.tier }} {{ .NodeAddress }}
          {{ end }}
          {{ range service "consul-sick|any" }}
          sick={{ .Address }}:{{ .Port }} {{ .Status }} {{ len (service "consul-sick") }}
          {{ end }}
          tagged={{ len (service "a.consul-web") }} {{ len (service "c.consul-web") }} {{ len (service "consul-web@dc1") }}
          {{ range services }}{{ if .Name | regexMatch "^consul-" }}
          listed={{ .Name }} {{ .Tags }}
          {{ end }}{{ end }}
          by tag={{ range $tag, $all := service "consul-web" | byTag }}{{ $tag }}:{{ len $all }} {{ end }}
          by meta={{ range $tier, $all := service "consul-web" | byMeta "tier" }}{{ $tier }}:{{ len $all }} {{ end }}
          by port={{ range $port, $all := service "consul-web" | byPort }}{{ $port }}:{{ len $all }} {{ end }}
          nodes={{ range nodes }}{{ .Node }} {{ .Address }}{{ end }}
        EOT
      }
      config {
        command = "sh"
        args = ["-c", <<-EOT
          until cp local/list seen && grep -q ^web= seen && grep -q ^sick= seen && grep -q '^tagged=1 0 1' seen &&
            [ "$(grep -c ^listed= seen)" = 2 ]; do sleep 0.1; done
          grep . seen; echo > ${var.scratch}/listed; exec sleep 300
        EOT
        ]
      }
    }
  }
}
