# Says which signal asked it to stop. With an argument it goes on regardless.
for signal in HUP INT QUIT USR1 USR2 TERM; do
    trap "echo got=$signal; [ -n '$2' ] || exit 0" $signal
done
(umask 0 && echo "$NOMAD_GROUP_NAME" >>"$1/ready")
while :; do sleep 0.1; done
