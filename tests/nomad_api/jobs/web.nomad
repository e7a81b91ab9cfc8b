variable "word" { default = "one" }

job "web" {
  meta { team = "shop" }
  update { min_healthy_time = "200ms" }
  group "app" {
    count = 2
    network {
      port "http" {}
    }
    service {
      provider = "nomad"
      name     = "site"
      port     = "http"
      tags     = ["blue", "edge"]
      check {
        name     = "open"
        type     = "tcp"
        interval = "1s"
        timeout  = "1s"
      }
    }
    scaling {
      min = 1
      max = 4
    }
    task "server" {
      driver = "raw_exec"
      env {
        WORD        = var.word
        DB_PASSWORD = "hunter2-of-web"
      }
      config {
        command = "python3"
        args    = ["-u", "local/server.py"]
      }
      template {
        destination = "local/server.py"
        data        = <<-EOF
          import os, signal, socket, sys
          signal.signal(signal.SIGUSR1, lambda *_: print("got USR1"))
          signal.signal(signal.SIGINT, lambda *_: sys.exit(0))
          listener = socket.create_server(("127.0.0.1", int(os.environ["NOMAD_PORT_http"])))
          with open(os.environ["NOMAD_ALLOC_DIR"] + "/data/note", "w") as note:
              note.write("first\nsecond\n")
          print("serving", os.environ["WORD"], os.environ["DB_PASSWORD"])
          print("a warning", file=sys.stderr)
          while True:
              listener.accept()[0].close()
        EOF
      }
      resources {
        cpu    = 200
        memory = 64
      }
    }
  }
}
