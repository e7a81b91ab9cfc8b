variable "downloads" {}

locals {
  # By the folder that each goes into.
  plain = {
    file     = "plain.txt"
    spaced   = "two%20words.txt"
    queried  = "plain.txt?x=1"
    renamed  = "plain.txt?filename=other.txt"
    summed   = "plain.txt?checksum=md5:${md5("plain")}"
    tar      = "tree.tar"
    tgz      = "tree.tgz"
    xz       = "tree.tar.xz"
    zip      = "tree.zip"
    told     = "packed?archive=zip"
    subdir   = "tree.tar.gz//app"
    globbed  = "tree.tar.gz//*/conf"
    kept     = "tree.zip?archive=false"
  }
}

job "artifacts" {
  type = "batch"
  reschedule { attempts = 0 }
  group "g" {
    restart { attempts = 0 }
    task "t" {
      driver = "raw_exec"
      env { NAME = "plain" }
      dynamic "artifact" {
        for_each = local.plain
        content {
          source      = "${var.downloads}/${artifact.value}"
          destination = "local/${artifact.key}"
        }
      }
      artifact { source = "${var.downloads}/${NAME}.txt" }
      artifact { source = "${var.downloads}/greeting.tpl" }
      artifact {
        source      = "${var.downloads}/plain.txt"
        destination = "${NOMAD_TASK_DIR}/as/file"
        mode        = "file"
        chown       = true
        options { checksum = "sha256:${sha256("plain")}" }
      }
      artifact {
        source      = "${var.downloads}/one.txt.gz"
        destination = "local/as/unpacked"
        mode        = "file"
      }
      artifact {
        source      = "${var.downloads}/echo?b=1"
        destination = "local/asked"
        options { a = "x y" }
        headers { X-Probe = "${NOMAD_TASK_NAME}" }
      }
      artifact {
        source      = "${var.downloads}/plain.txt"
        destination = "beside"
      }
      template {
        source      = "local/greeting.tpl"
        destination = "local/greeting"
      }
      config {
        command = "sh"
        args = ["-c", <<-EOT
          find local/ beside -type f | while read -r file; do
            echo "$file=$(stat -c %a "$file") $(head -c 40 "$file" | tr -cd '[:print:]' | sed 's/^PK.*/zip/')"
          done
        EOT
        ]
      }
    }
  }
  group "wrong-sum" {
    restart { attempts = 0 }
    task "t" {
      driver = "raw_exec"
      artifact { source = "${var.downloads}/plain.txt?checksum=sha1:${sha1("other")}" }
      config { command = "true" }
    }
  }
}
