#!/bin/sh
# Adds a random value to .env (or the given file) for each secret that docker-compose.yml needs and it lacks.
set -eu
file=${1:-.env}
umask 077
touch "$file"
chmod 600 "$file"
[ -z "$(tail -c 1 "$file")" ] || echo >> "$file"
for name in PACKHOUSE_ADMIN_TOKEN POSTGRES_PASSWORD REDIS_PASSWORD S3_SECRET_KEY SEAWEEDFS_SIGNING_KEY; do
    # Postgres keeps its first password, so a value that is there is never replaced.
    grep -Eq "^[^#A-Z]*$name *= *[\"']?[^\"'[:space:]]" "$file" ||
        echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')" >> "$file"
done
