# `left` and `right` serve their names on a port that nothing declares, and `right` publishes another.
name: mesh
groups:
  left:
    constraints: [host.name = a]
    network: {overlay: job}
    image: busybox:test
    command: &serve [sh, -c, 'hostname > /tmp/who; httpd -p 80 -h /tmp; trap exit TERM; httpd -f -p 5123 -h /tmp & wait']
  right:
    constraints: [host.name = b]
    network: {overlay: job}
    image: busybox:test
    command: *serve
    ports: {http: {host: 8080, to: 80}}
    checks: [{http: /who, port: http}]
