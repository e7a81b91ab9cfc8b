variable "image" {}

job "dispatched" {
  name = "Another name"
  type = "batch"
  meta {
    color = "default"
    fixed = "job"
  }
  parameterized {
    payload       = "required"
    meta_required = ["size"]
    meta_optional = ["Mixed-key", "color", "unset"]
  }
  group "g" {
    task "raw" {
      driver = "raw_exec"
      dispatch_payload { file = "in/put.txt" }
      env { COPY = "${NOMAD_META_size}px" }
      config {
        command = "sh"
        args = [
          "-c",
          "env | grep -E '^(NOMAD_(META|JOB|ALLOC_NAME)|COPY)'; echo payload=$(cat local/in/put.txt); echo word=$0; echo quoted='${NOMAD_META_size}' \"${NOMAD_META_size}\"",
          "${NOMAD_META_Mixed_key}",
        ]
      }
    }
    task "own-meta" {
      driver = "docker"
      meta { size = "task" }
      dispatch_payload { file = "put.txt" }
      config {
        image   = var.image
        command = "sh"
        args    = ["-c", "echo size=$NOMAD_META_size; echo payload=$(cat /local/put.txt)"]
      }
    }
    task "no-payload" {
      driver = "raw_exec"
      config {
        command = "sh"
        args    = ["-c", "echo local=$(ls local)"]
      }
    }
  }
}
