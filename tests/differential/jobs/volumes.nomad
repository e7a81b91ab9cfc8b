variable "image" {}

job "volumes" {
  type = "batch"
  reschedule { attempts = 0 }
  group "each" {
    count = 2
    volume "own" {
      type      = "host"
      source    = "each"
      per_alloc = true
    }
    task "t" {
      driver = "exec"
      volume_mount {
        volume      = "own"
        destination = "/own"
      }
      config {
        command = "ls"
        args    = ["/own"]
      }
    }
  }
  dynamic "group" {
    for_each = ["exec", "docker"]
    labels   = [group.value]
    content {
      restart { attempts = 0 }
      volume "open" {
        type   = "host"
        source = "scratch"
      }
      volume "closed" {
        type      = "host"
        source    = "scratch"
        read_only = true
      }
      task "t" {
        driver = group.value
        dynamic "volume_mount" {
          for_each = concat(
            ["/absolute", "${NOMAD_TASK_DIR}/named", "${NOMAD_ALLOC_DIR}/shared"],
            group.value == "exec" ? ["relative", "local/inside"] : [],
          )
          content {
            volume      = "open"
            destination = volume_mount.value
          }
        }
        volume_mount {
          volume           = "open"
          destination      = "/by-mount"
          read_only        = true
          propagation_mode = "private"
        }
        volume_mount {
          volume      = "closed"
          destination = "/by-volume"
        }
        config {
          image   = group.value == "docker" ? var.image : null
          command = "sh"
          args = ["-c", <<-EOT
            for path in /absolute absolute /relative relative /local/inside local/inside /local/named /alloc/shared /by-mount /by-volume; do
              echo "$path=$(ls -d $path/volumes >/dev/null 2>&1 && echo seen) $(rm -f $path/volumes/$NOMAD_GROUP_NAME; touch $path/volumes/$NOMAD_GROUP_NAME 2>/dev/null && echo rw)"
            done
          EOT
          ]
        }
      }
    }
  }
}
