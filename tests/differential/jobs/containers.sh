# Says what a container has been given, and stays until it has been inspected.
echo "arguments=$*"
echo "folder=$(pwd)"
echo "user=$(id -u):$(id -G)"
echo "is the first process=$(test $$ = 1 && echo yes)"
echo "capabilities=$(grep CapBnd /proc/self/status | cut -f2)"
echo "new privileges=$(grep NoNewPrivs /proc/self/status | cut -f2)"
echo "root is writable=$(grep -c '^[^ ]* / [^ ]* rw' /proc/mounts)"
echo "port=$NOMAD_PORT_http $NOMAD_HOST_PORT_http"
if [ "$NOMAD_TASK_NAME" = tuned ]; then
    echo "shared memory=$(df -k /dev/shm | awk 'END { print $2 }')"
    echo "hostname=$(hostname)"
    echo "files=$(ulimit -Sn) $(ulimit -Hn)"
    echo "backlog=$(cat /proc/sys/net/core/somaxconn)"
    echo "resolver=$(grep -v '^#' /etc/resolv.conf | sort | xargs)"
    echo "hosts=$(grep db.test /etc/hosts | xargs)"
    echo "device=$(head -c 2 /dev/own | od -An -tx1 | xargs)"
    echo "memory=$(df -k /memory | awk 'END { print $2 }') $(stat -c %a /memory)"
    echo "made=$(stat -c %F /made)"
    for path in /etc/app.conf /from-root /bound/app.conf /whole/at-root /shared/note; do
        echo "$path=$(cat $path) $(touch $path 2>/dev/null && echo rw || echo ro)"
    done
fi
if [ "$NOMAD_TASK_NAME" = open ]; then echo "search=$(grep -E '^(search|options)' /etc/resolv.conf | sort | xargs)"; fi
if [ "$NOMAD_TASK_NAME" = closed ]; then echo "links=$(ls /sys/class/net | xargs)"; fi
(umask 0 && echo >>/scratch/ready)
until [ -e /scratch/done ]; do sleep 0.1; done
