variable "release" {}
variable "scratch" {}

job "rollout" {
  update {
    max_parallel      = 1
    min_healthy_time  = "1s"
    healthy_deadline  = "2m"
    progress_deadline = "3m"
    health_check      = "checks"
    stagger           = "30s"
    auto_revert       = true
  }
  dynamic "group" {
    for_each = { replaced = 0, canaried = 1, sticky = 0 }
    labels   = [group.key]
    content {
      update {
        canary       = group.value
        auto_promote = group.value > 0
      }
      ephemeral_disk {
        sticky  = group.key == "sticky"
        migrate = group.key == "sticky"
      }
      task "t" {
        driver = "raw_exec"
        config {
          command = "sh"
          args = ["-c", <<-EOT
            note() { echo "${var.release} $NOMAD_ALLOC_INDEX $*" >> ${var.scratch}/${group.key}; }
            trap 'if [ ${var.release} = 1 ]; then note stops; fi; exit 0' INT
            note starts $(ls -d local/old* ../alloc/data/old* ../alloc/tmp/old* old* 2>/dev/null)
            touch local/old ../alloc/data/old ../alloc/tmp/old old
            echo >> ${var.scratch}/started
            while :; do sleep 0.1; done
          EOT
          ]
        }
      }
    }
  }
}
