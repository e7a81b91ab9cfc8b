job "front" {
  name        = "shop-front"
  namespace   = "shop"
  node_pool   = "edge"
  datacenters = ["eu-*", "us-1"]
  priority    = 70
  meta { Team = "web" }
  update {
    max_parallel     = 2
    min_healthy_time = "0s"
    auto_revert      = true
  }
  spread {
    attribute = node.datacenter
    target "us-1" { percent = 30 }
  }

  group "web" {
    count = 3
    update { canary = 1 }
    restart { attempts = 5 }
    constraint { distinct_hosts = true }
    affinity {
      attribute = meta.disk
      value     = "ssd"
    }
    network {
      mode = "bridge"
      port "http" { to = 80 }
      port "rpc" {
        static       = 9000
        host_network = "private"
      }
    }
    volume "media" {
      type   = "host"
      source = "media"
    }
    service {
      port        = "http"
      tags        = ["v=${NOMAD_META_Team}"]
      canary_tags = ["canary"]
      canary_meta { stage = "trial" }
      check_restart { limit = 3 }
      check {
        type     = "http"
        path     = "/up"
        interval = "5s"
        timeout  = "2s"
        header { Host = ["shop.example"] }
        check_restart { grace = "30s" }
      }
      check {
        name         = "rpc"
        type         = "grpc"
        port         = 9001
        address_mode = "alloc"
        grpc_service = "shop"
        grpc_use_tls = true
        interval     = "5s"
        timeout      = "2s"
      }
    }

    service {
      name    = "outside"
      address = "shop.example"
      port    = 443
    }

    task "migrate" {
      driver = "docker"
      lifecycle { hook = "prestart" }
      config { image = "shop:2" }
    }
    task "app" {
      driver       = "docker"
      kill_signal  = "SIGQUIT"
      kill_timeout = "20s"
      restart { delay = "3s" }
      vault {}
      config {
        image  = "shop:2"
        args   = ["--listen", ":${NOMAD_PORT_http}"]
        labels = { team = "web" }
        mount {
          type   = "tmpfs"
          target = "/scratch"
        }
      }
      env {
        EMPTY = ""
        DEBUG = true
      }
      volume_mount {
        volume      = "media"
        destination = "/media"
      }
      artifact { source = "https://example.com/site.tar.gz" }
      template {
        data          = "{{ key \"shop/motd\" }}"
        destination   = "local/motd"
        change_mode   = "signal"
        change_signal = "sighup"
      }
      service {
        name = "${TASK}-ready"
        check {
          type     = "script"
          command  = "/ready"
          interval = "5s"
          timeout  = "2s"
        }
      }
      resources {
        cpu        = 250
        memory     = 128
        memory_max = 256
      }
    }
  }
}
