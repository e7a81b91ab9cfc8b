variable "image" {}
variable "scratch" {}

job "containers" {
  type = "batch"
  reschedule { attempts = 0 }
  group "tuned" {
    restart { attempts = 0 }
    task "tuned" {
      driver = "docker"
      template {
        destination = "local/look"
        data        = file("containers.sh")
      }
      dynamic "template" {
        for_each = ["local/conf/app.conf", "at-root", "../alloc/data/note"]
        content {
          destination = template.value
          data        = basename(template.value)
        }
      }
      template {
        destination = "secrets/env"
        env         = true
        data        = "LATE=rendered"
      }
      resources {
        cpu        = 5000
        memory     = 50
        memory_max = 100
      }
      config {
        image              = var.image
        force_pull         = false
        image_pull_timeout = "1m"
        entrypoint         = ["sh", "/local/look"]
        command            = "first"
        args               = ["${NOMAD_TASK_NAME}", "${LATE}"]
        work_dir           = "/tmp"
        hostname           = "${LATE}-${NOMAD_ALLOC_INDEX}"
        labels             = { case = var.scratch, task = "tuned", own = "${LATE} ${node.datacenter}" }
        init               = true
        readonly_rootfs    = true
        shm_size           = 1048576
        pids_limit         = 50
        cpu_hard_limit     = true
        cap_add            = ["net_admin"]
        cap_drop           = ["chown", "CAP_MKNOD"]
        group_add          = ["4321"]
        security_opt       = ["no-new-privileges"]
        oom_score_adj      = 100
        cpuset_cpus        = "0"
        ulimit { nofile = "100:200" }
        sysctl             = { "net.core.somaxconn" = "77" }
        dns_servers        = ["127.0.0.9"]
        dns_search_domains = ["a.test", "b.test"]
        dns_options        = ["ndots:3"]
        extra_hosts        = ["db.test:127.0.0.8"]
        devices = [{
          host_path          = "/dev/zero"
          container_path     = "/dev/own"
          cgroup_permissions = "r"
        }]
        volumes = [
          "${var.scratch}:/scratch",
          "local/conf/app.conf:/etc/app.conf:ro",
          "at-root:/from-root",
          ".:/whole",
          "../alloc/data:/shared",
          "local/absent:/made",
        ]
        mount {
          type     = "bind"
          source   = "local/conf"
          target   = "/bound"
          readonly = true
          bind_options { propagation = "rprivate" }
        }
        mount {
          type   = "tmpfs"
          target = "/memory"
          tmpfs_options {
            size = 2097152
            mode = 448
          }
        }
      }
    }
  }
  group "pair" {
    restart { attempts = 0 }
    network {
      port "http" { to = 80 }
      port "other" { to = 80 }
      port "unlisted" { to = 81 }
    }
    dynamic "task" {
      for_each = ["http", "other"]
      labels   = [task.value]
      content {
        driver = "docker"
        user   = task.value == "other" ? "guest" : ""
        template {
          destination = "local/look"
          data        = file("containers.sh")
        }
        config {
          image   = var.image
          args    = ["sh", "/local/look"]
          ports   = [task.value]
          labels  = { case = var.scratch, task = task.value }
          volumes = ["${var.scratch}:/scratch"]
        }
      }
    }
  }
  group "open" {
    restart { attempts = 0 }
    network {
      mode = "host"
      port "http" {
        to           = 80
        host_network = "own"
      }
      dns {
        searches = ["group.test"]
        options  = ["ndots:2"]
        servers  = ["127.0.0.7"]
      }
    }
    task "open" {
      driver = "docker"
      template {
        destination = "local/look"
        data        = file("containers.sh")
      }
      config {
        image                     = var.image
        args                      = ["sh", "/local/look"]
        ports                     = ["http"]
        labels                    = { case = var.scratch, task = "open" }
        mounts                    = [{ type = "bind", source = var.scratch, target = "/scratch", readonly = false }]
        runtime                   = "runc"
        pid_mode                  = "host"
        ipc_mode                  = "host"
        userns_mode               = "host"
        cgroupns                  = "host"
        interactive               = true
        cpu_cfs_period            = 50000
        auth_soft_fail            = true
        container_exists_attempts = 2
        healthchecks { disable = true }
        logging {
          type = "json-file"
          config { max-size = "1m" }
        }
      }
    }
  }
  group "closed" {
    restart { attempts = 0 }
    task "closed" {
      driver = "docker"
      template {
        destination = "local/look"
        data        = file("containers.sh")
      }
      config {
        image             = var.image
        args              = ["sh", "/local/look"]
        network_mode      = "none"
        cap_drop          = ["all"]
        memory_hard_limit = 400
        labels            = { case = var.scratch, task = "closed" }
        volumes           = ["${var.scratch}:/scratch"]
      }
    }
  }
}
