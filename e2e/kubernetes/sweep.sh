# Usage: sweep PREFIX [FOLDER...]. When its input ends, it removes the top-level
# cgroups whose names start with PREFIX, and then the folders.
set -u
shopt -s nullglob
trap '' PIPE
prefix=${1:?}
shift
cat >/dev/null

for _ in {1..300}; do
	groups=(/sys/fs/cgroup/"$prefix"* /sys/fs/cgroup/*/"$prefix"*)
	[ ${#groups[@]} -gt 0 ] || break
	# Under cgroups v1, a frozen process that was killed ends only when it thaws.
	find "${groups[@]}" -name freezer.state -exec sh -c 'for state; do echo THAWED >"$state"; done' thaw {} + 2>/dev/null
	# A cgroup can't be removed until its last process has ended.
	find "${groups[@]}" -depth -type d -delete 2>/dev/null || sleep 0.2
done
rm -rf --one-file-system -- "$@" || { sleep 2 && rm -rf --one-file-system -- "$@"; } || exit
if [ ${#groups[@]} -gt 0 ]; then
	echo "These cgroups are still in use: ${groups[*]}" >&2
	exit 1
fi
