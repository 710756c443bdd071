# Catches a command's two streams in files. They go through pipes, since opening /dev/stdout would empty a file.
# The lines are joined into one, so that bash's messages give the line numbers of the command.

# Usage: ride_catch FILE IN DONE
# What is written to the descriptor IN goes to FILE, and DONE ends once all has. A silent stream costs no `cat`.
ride_catch() {
    : >"$1";
    { coproc {
        exec 9>&1 >>"$1" 3>&-;
        LC_ALL=C IFS= read -rd '' -n1 ride_byte || exit 0;
        if [[ $ride_byte ]]; then printf %s "$ride_byte"; else printf '\0'; fi && exec cat;
    }; } 2>/dev/null;
    eval "exec $2>&${COPROC[1]}- $3<&${COPROC[0]}-";
};

# Usage: ride_settle FILE PIPE DONE PID
# Returns once FILE is whole. A process that the command has left behind may hold the pipe open until the closure ends.
# So if the pipe does not end at once, a mark is sent through it, and FILE is cut there.
ride_settle() {
    read -t .1 -u "$3";
    if (($? > 128)); then
        local mark=ride-end-$RANDOM-$RANDOM-$RANDOM-$RANDOM from=$(wc -c <"$1") waited=255 at;
        echo "$mark" >"/dev/fd/$2";
        while ((waited > 128)); do
            read -t .02 -u "$3";
            waited=$?;
            at=$(tail -c "+$((from + 1))" "$1" | LC_ALL=C GREP_OPTIONS= grep -abom1 "$mark");
            if [[ $at ]]; then head -c "$((from + ${at%%:*}))" "$1" >"$1~" && mv "$1~" "$1"; return; fi;
        done;
    fi;
    wait "$4";
};

set +e;
ride_catch .ride-stdout 3 5;
ride_out=$!;
ride_catch .ride-stderr 4 6;
ride_err=$!;
(shopt -so errexit; exec >&3 2>&4 3>&- 4>&- 5<&- 6<&-; COMMAND);
status=$?;
exec 7</dev/fd/3 8</dev/fd/4 3>&- 4>&-;
ride_settle .ride-stdout 7 5 "$ride_out" && ride_settle .ride-stderr 8 6 "$ride_err" ||
    { echo 'cannot store what the command printed'; status=$((status ? status : 1)); };
