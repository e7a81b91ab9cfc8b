variable "programs" {}
variable "port" { type = number }

job "proxy" {
  type = "system"
  group "proxy" {
    network {
      port "http" { static = var.port }
    }
    task "traefik" {
      driver = "raw_exec"
      template {
        destination = "local/routes/api.yml"
        change_mode = "noop"
        data        = <<-EOT
          http:
            routers:
              api: {rule: "Path(`/notes`)", service: api}
            services:
              api:
                loadBalancer:
                  servers:
                  {{- range nomadService "api" }}
                  - url: http://{{ .Address }}:{{ .Port }}
                  {{- end }}
        EOT
      }
      config {
        command = "${var.programs}/traefik/bin/traefik"
        args = [
          "--entrypoints.web.address=${NOMAD_ADDR_http}",
          "--providers.file.directory=local/routes",
          "--global.checkNewVersion=false",
          "--global.sendAnonymousUsage=false",
        ]
      }
    }
  }
}
