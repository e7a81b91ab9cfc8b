job "web" {
  group "web" {
    count = 2
    network {
      port "http" {}
    }
    update {
      canary       = 1
      auto_promote = true
      auto_revert  = true
    }
    spread {
      attribute = "${node.datacenter}"
    }
    service {
      name = "web"
      port = "http"
      tags = ["public"]
      check {
        type     = "http"
        path     = "/"
        interval = "1s"
        timeout  = "1m"
      }
    }
    task "serve" {
      driver = "raw_exec"
      config {
        command = "python3"
        args    = ["-m", "http.server", "-b", "127.0.0.1", "${NOMAD_PORT_http}"]
      }
    }
  }
}

job "proxy" {
  group "proxy" {
    network {
      port "http" {}
    }
    service {
      provider = "nomad"
      name     = "proxy"
      port     = "http"
    }
    task "show" {
      driver      = "raw_exec"
      kill_signal = "SIGINT"
      template {
        destination   = "local/upstreams"
        change_mode   = "signal"
        change_signal = "SIGWINCH"
        splay         = "0s"
        data          = "{{ len (service \"web\") }} upstreams\n"
      }
      config {
        command = "sh"
        args    = ["-c", "while sleep 0.2; do cat local/upstreams; done"]
      }
    }
  }
}

job "store" {
  namespace = "shop"
  group "store" {
    task "store" {
      driver = "raw_exec"
      template {
        destination = "secrets/env"
        env         = true
        data        = "{{ with nomadVar \"nomad/jobs/store\" }}PASSWORD={{ .password | toJSON }}{{ end }}"
      }
      config {
        command = "sh"
        args    = ["-c", "printenv PASSWORD; exec sleep 900"]
      }
    }
  }
}

job "report" {
  type     = "batch"
  priority = 70
  meta {
    quarter = "Q3"
  }
  group "pages" {
    count = 2
    task "page" {
      driver = "raw_exec"
      config {
        command = "echo"
        args    = ["${NOMAD_META_quarter}", "page", "${NOMAD_ALLOC_INDEX}"]
      }
    }
  }
}

job "nightly" {
  type = "batch"
  periodic {
    crons            = ["0 3 1 1 *"]
    time_zone        = "Europe/Berlin"
    prohibit_overlap = true
  }
  group "backup" {
    task "backup" {
      driver = "raw_exec"
      config {
        command = "echo"
        args    = ["backed up"]
      }
    }
  }
}

job "resize" {
  type = "batch"
  parameterized {
    meta_required = ["width"]
  }
  group "resize" {
    task "resize" {
      driver = "raw_exec"
      config {
        command = "echo"
        args    = ["${NOMAD_META_width} wide"]
      }
    }
  }
}

job "exporter" {
  type = "system"
  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }
  group "exporter" {
    task "exporter" {
      driver = "raw_exec"
      config {
        command = "sh"
        args    = ["-c", "echo in ${node.datacenter}; exec sleep 900"]
      }
    }
  }
}

job "staged" {
  group "app" {
    restart {
      attempts = 5
      delay    = "1s"
      mode     = "delay"
    }
    task "prepare" {
      driver = "raw_exec"
      lifecycle {
        hook = "prestart"
      }
      config {
        command = "sh"
        args    = ["-c", "echo prepared > ${NOMAD_ALLOC_DIR}/data/note"]
      }
    }
    task "app" {
      driver = "raw_exec"
      leader = true
      config {
        command = "sh"
        args    = ["-c", "cat ${NOMAD_ALLOC_DIR}/data/note; exec sleep 900"]
      }
    }
  }
  group "idle" {
    count = 0
    task "idle" {
      driver = "raw_exec"
      config {
        command = "false"
      }
    }
  }
}

job "workers" {
  group "workers" {
    update {
      max_parallel = 0
    }
    scaling {
      min = 1
      max = 4
      policy {
        cooldown = "1h"
        check "busy" {
          query = "avg_cpu-allocated"
          strategy "target-value" {
            target = 70
          }
        }
      }
    }
    task "work" {
      driver = "raw_exec"
      resources {
        cpu    = 200
        memory = 64
      }
      config {
        command = "sleep"
        args    = ["900"]
      }
    }
  }
}

job "../team/it's" {
  type = "batch"
  group "odd" {
    task "odd" {
      driver = "raw_exec"
      env {
        API_TOKEN = "written-in-the-job"
      }
      config {
        command = "printenv"
        args    = ["API_TOKEN"]
      }
    }
  }
}

job "needy" {
  namespace = "lab"
  group "needy" {
    volume "data" {
      type   = "host"
      source = "datasets"
    }
    task "needy" {
      driver = "raw_exec"
      template {
        destination = "local/mode"
        data        = "{{ key \"site/mode\" }}"
      }
      config {
        command = "true"
      }
    }
  }
}

job "machine" {
  group "machine" {
    task "machine" {
      driver = "qemu"
      config {
        image_path = "local/disk.img"
      }
    }
  }
}

job "retired" {
  group "retired" {
    task "retired" {
      driver = "raw_exec"
      config {
        command = "true"
      }
    }
  }
}
