# Usage: start FOLDER COMMAND…
# Makes FOLDER what the closure first found, and runs COMMAND there.
set -euo pipefail
ride_kit=$(dirname "$0")
ride_top=$(dirname "$ride_kit")

each_linked() {
    local original input
    while IFS= read -rd '' original && IFS= read -rd '' input; do
        "$1" "$original" "$ride_top/$input"
    done < "$ride_kit/linked"
}

need_linked() {
    [ -e "$1" ] || { echo "rerun.sh: the linked input $1 is gone, and there is no copy of it" >&2; exit 125; }
}

stamp_linked() {
    find -H "$1" -type f -printf '%s %T@ %p\0' || true
}

# Prints the stamps that only the job saw, or that only this run sees.
changed_stamps() {
    export LC_ALL=C
    comm -z3 <(sort -zu "$ride_kit/stamps") <(each_linked stamp_linked | sort -zu)
}

check_linked() {
    local changed
    each_linked need_linked
    mapfile -d '' changed < <(changed_stamps)
    if [ ${#changed[@]} -gt 0 ]; then
        echo "rerun.sh: warning: ${changed[0]#* * } has changed since it was linked; the code gets it as it is now" >&2
    fi
}

mount_linked() {
    mount --bind -o ro "$1" "$2"
    [ ! -w "$2" ] || { echo "rerun.sh: cannot mount $1 read-only" >&2; exit 125; }
}

copy_linked() {
    rm -rf "$2"
    cp -RL "$1" "$2"
}

# Moves away all but the code files, and brings new copies of the inputs.
refresh() {
    local number=1 entry name stay leave=() earlier
    mapfile -d '' stay < "$ride_kit/stay"
    shopt -s dotglob nullglob
    for entry in ./*; do
        for name in "${stay[@]}"; do
            [ "$entry" != "./$name" ] || continue 2
        done
        leave+=("$entry")
    done
    if [ ${#leave[@]} -gt 0 ]; then
        while [ -e "$ride_kit/earlier/$number" ]; do number=$((number + 1)); done
        earlier=$ride_kit/earlier/$number
        mkdir -p "$earlier"
        printf '%s\0' "${leave[@]}" | xargs -0 mv -t "$earlier"
        echo "rerun.sh: what the folder held is now in $earlier" >&2
        # Large inputs that are unchanged would only pile up.
        while IFS= read -rd '' entry; do
            name=$ride_kit/fresh/${entry#"$earlier"/}
            [ ! -f "$name" ] || [ "$entry" -nt "$name" ] || [ "$entry" -ot "$name" ] || rm -f "$entry"
        done < <(find "$earlier" -type f -size +1M -print0)
    fi
    cp -RP --preserve=mode,timestamps --reflink=auto "$ride_kit/fresh/." .
}

if [ "$1" = --mount ]; then
    each_linked mount_linked
    exec "${@:2}"
fi

cd "$ride_top/$1"
shift
[ ! -s "$ride_kit/linked" ] || check_linked
refresh
rm -rf "$ride_kit/scratch"
mkdir "$ride_kit/scratch"
export RIDE_PUBLISH=$ride_kit/scratch/publish RIDE_LABELS=$ride_kit/scratch/labels CPATH=${CPATH:+$CPATH:}$ride_kit/include
touch "$RIDE_PUBLISH" "$RIDE_LABELS"
unset RIDE_TICKET
exec < /dev/null

if [ -s "$ride_kit/linked" ]; then
    for ride_namespaces in -m -rm; do
        if unshare $ride_namespaces true 2> /dev/null; then
            exec unshare $ride_namespaces bash "$0" --mount "$@"
        fi
    done
    each_linked copy_linked
fi
exec "$@"
