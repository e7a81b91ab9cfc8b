job "hook" {
  type = "batch"
  parameterized {
    payload       = "required"
    meta_required = ["size"]
  }
  task "work" {
    driver = "raw_exec"
    dispatch_payload { file = "input" }
    config {
      command = "sh"
      args    = ["-c", "echo $NOMAD_META_size; cat $NOMAD_TASK_DIR/input"]
    }
  }
}
