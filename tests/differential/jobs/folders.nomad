variable "image" {}

locals {
  tasks = {
    raw    = { driver = "raw_exec", user = "" }
    nobody = { driver = "raw_exec", user = "nobody" }
    exec   = { driver = "exec", user = "" }
    docker = { driver = "docker", user = "" }
    guest  = { driver = "docker", user = "guest" }
  }
  files = {
    "local/look"                    = file("folders.sh")
    "local/in-local"                = "local"
    "at-root"                       = "root"
    "/deep/er/file"                 = "deep"
    "secrets/key"                   = "key"
    "${NOMAD_ALLOC_DIR}/data/shared" = "shared"
  }
}

job "folders" {
  type = "batch"
  reschedule { attempts = 0 }
  dynamic "group" {
    for_each = local.tasks
    labels   = [group.key]
    content {
      task "t" {
        driver = group.value.driver
        user   = group.value.user
        dynamic "template" {
          for_each = local.files
          content {
            destination = template.key
            data        = template.value
          }
        }
        template {
          destination = "${NOMAD_TASK_DIR}/named"
          data        = "named"
          perms       = "755"
        }
        config {
          image   = group.value.driver == "docker" ? var.image : null
          command = "sh"
          args    = ["${NOMAD_TASK_DIR}/look"]
        }
      }
    }
  }
}
