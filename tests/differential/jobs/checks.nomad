variable "scratch" {}

job "checks" {
  group "asked" {
    network {
      port "http" {}
      port "unused" {}
    }
    service {
      provider  = "nomad"
      port      = "unused"
      on_update = "require_healthy"
      check {
        name     = "ready"
        type     = "http"
        protocol = "http"
        port     = "http"
        method   = "POST"
        path     = "/health?group=${NOMAD_GROUP_NAME}"
        body     = "hello"
        interval = "1s"
        timeout  = "1s"
        header { X-Probe = ["one"] }
      }
    }
    task "t" {
      driver = "raw_exec"
      config {
        command = "python3"
        args = ["-c", <<-EOT
          import os, socket, time
          server = socket.create_server(("127.0.0.1", int(os.environ["NOMAD_PORT_http"])))
          caller, request = server.accept()[0], b""
          while b"hello" not in request:
              request += caller.recv(4096)
          first, *headers = request.decode().splitlines()
          with open("${var.scratch}/requests", "w") as file:
              print(first, *(it.lower() for it in headers if it.lower().startswith("x-")), file=file)
          time.sleep(300)
        EOT
        ]
      }
    }
  }
  group "sick" {
    network {
      port "closed" {}
    }
    reschedule {
      attempts  = 0
      unlimited = false
    }
    restart {
      attempts = 1
      delay    = "100ms"
    }
    task "t" {
      driver = "raw_exec"
      service {
        provider = "nomad"
        port     = "closed"
        check {
          type     = "tcp"
          interval = "1s"
          timeout  = "1s"
          check_restart {
            limit = 1
            grace = "2s"
          }
        }
      }
      config {
        command = "sh"
        args    = ["-c", "trap 'echo got=INT; exit 0' INT; echo starts; echo >> ${var.scratch}/sick; while :; do sleep 0.1; done"]
      }
    }
  }
}
