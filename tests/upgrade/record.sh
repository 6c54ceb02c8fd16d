#!/bin/sh
# record.sh ARCHIVE.tar.xz: keeps what the `packhouse` on the PATH stores, for later releases to be tested against.
set -eu
archive=$(realpath "$1") folder=$(mktemp -d)
cp "$(dirname "$0")"/project/* "$folder"
cd "$folder"
export PACKHOUSE_SERVER=http://127.0.0.1:8417 PACKHOUSE_WEBHOOK_SENDERS=0
packhouse token create --scope admin --name fixture --data data > token
packhouse serve --port 8417 --data data &
server=$!
trap 'rm -r "$folder"; kill $server 2>/dev/null || true' EXIT
until curl -sf $PACKHOUSE_SERVER/readyz; do sleep 1; done
export PACKHOUSE_TOKEN="$(cat token)"
packhouse webhooks add https://receiver.invalid/hook
packhouse submit model.yaml --out dist
packhouse release check release.yaml --publish --out bundled
packhouse release key > packhouse.pub
curl -sf -H "Authorization: Bearer $PACKHOUSE_TOKEN" -H 'Content-Type: application/json' $PACKHOUSE_SERVER/v1/benchmarks \
    -d '{"logs": {"tiny.txt": "Operator: aten.relu.default\ncnt: 2, ((T([4], f32),), {})"}}'
kill $server && wait

# Warnings in the log name this machine's folders.
python3 - <<'END'
import sqlite3
records = sqlite3.connect("data/records.sqlite")
records.executescript("UPDATE entries SET text = 'a warning' WHERE kind = 'log' AND text LIKE '% /%'; VACUUM")
records.close()
END
packhouse backup backup --data data
tar -cJf "$archive" --owner 0 --group 0 --exclude work --exclude '*.sqlite-*' .
