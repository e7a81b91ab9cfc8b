# Says what a task finds at each path that Nomad's files use.
look() { echo "$1=$(cat "$2" 2>/dev/null || echo none)"; }
can_write() { echo "writes $1=$( (: >"$2/probe") 2>/dev/null && rm "$2/probe" && echo yes || echo no)"; }
for path in in-local local/in-local at-root local/at-root secrets/key alloc/data/shared \
    ../alloc/data/shared /local/in-local /secrets/key /alloc/data/shared /at-root deep/er/file; do
    look "$path" "$path"
done
look TASK_DIR/in-local "$NOMAD_TASK_DIR/in-local"
look TASK_DIR/at-root "$NOMAD_TASK_DIR/at-root"
look TASK_DIR/../at-root "$NOMAD_TASK_DIR/../at-root"
look TASK_DIR/named "$NOMAD_TASK_DIR/named"
look SECRETS_DIR/key "$NOMAD_SECRETS_DIR/key"
look ALLOC_DIR/data/shared "$NOMAD_ALLOC_DIR/data/shared"
echo "in local=$(cd "$NOMAD_TASK_DIR" && echo *)"
echo "in alloc=$(cd "$NOMAD_ALLOC_DIR" && echo data* logs* tmp*)"
echo "modes=$(cd "$NOMAD_TASK_DIR" && stat -c %a in-local named | xargs)"
can_write here .
can_write tmp tmp
can_write local "$NOMAD_TASK_DIR"
can_write secrets "$NOMAD_SECRETS_DIR"
can_write alloc "$NOMAD_ALLOC_DIR"
can_write alloc/data "$NOMAD_ALLOC_DIR/data"
echo "user=$(id -u)"
echo "umask=$(umask)"
echo "stdin=$(wc -c)"
