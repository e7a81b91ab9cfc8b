job "report" {
  type      = "batch"
  namespace = "shop"
  meta { format = "pdf" }
  periodic {
    crons            = ["0 3 * * *", "@weekly"]
    prohibit_overlap = true
    time_zone        = "Europe/Berlin"
  }
  parameterized {
    meta_required = ["store"]
    meta_optional = ["format"]
  }

  group "make" {
    reschedule { delay = "1m" }
    task "make" {
      driver = "exec"
      config {
        command = "report"
        args    = ["${NOMAD_META_store}"]
      }
      dispatch_payload { file = "request.json" }
      resources { cores = 2 }
    }
  }
}
