locals {
  script = "#!/bin/sh\necho \"ran=$(basename $(dirname $0)) $*\"\n"
  # Where the program is put, and what it is called by.
  ways = {
    bare      = ["local/run", "run"]
    relative  = ["local/run", "local/run"]
    dotted    = ["local/run", "./local/run"]
    in-local  = ["local/run", "./run"]
    variable  = ["local/run", "${NOMAD_TASK_DIR}/run"]
    deep      = ["local/bin/run", "bin/run"]
    root      = ["tools/run", "tools/run"]
    shadowing = ["local/true", "true"]
    shared    = ["alloc/data/run", "${NOMAD_ALLOC_DIR}/data/run"]
  }
}

job "programs" {
  type = "batch"
  reschedule { attempts = 0 }
  dynamic "group" {
    for_each = ["raw_exec", "exec"]
    labels   = [group.value]
    content {
      restart { attempts = 0 }
      ephemeral_disk { size = 2000 }
      dynamic "task" {
        for_each = local.ways
        labels   = [task.key]
        content {
          driver = group.value
          template {
            destination = replace(task.value[0], "alloc/", "../alloc/")
            data        = local.script
          }
          config {
            command = task.value[1]
            args    = ["one", "two words"]
          }
        }
      }
      task "elsewhere" {
        driver = group.value
        config {
          command  = "sh"
          args     = ["-c", "echo in=$(pwd -P)"]
          work_dir = "/tmp"
        }
      }
    }
  }
}
