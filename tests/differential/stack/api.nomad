variable "programs" {}

job "api" {
  group "api" {
    count = 2
    network {
      port "http" {}
    }
    service {
      provider = "nomad"
      name     = "api"
      port     = "http"
      check {
        type     = "http"
        path     = "/"
        interval = "2s"
        timeout  = "2s"
      }
    }
    task "api" {
      driver = "raw_exec"
      vault {}
      template {
        destination = "local/api.py"
        data        = file("api.py")
      }
      template {
        destination = "secrets/database.env"
        data        = file("database.env")
        env         = true
        splay       = "1s"
      }
      config {
        command = "python3"
        args    = ["local/api.py", "${var.programs}/postgres/bin/psql"]
      }
    }
  }
}
