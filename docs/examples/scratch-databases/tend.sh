#!/bin/sh
# Keeps the pool warm until it is stopped. Arguments go to `lockyard pool tend`.
set -eu
here=$(dirname "$0")
export DATABASE_JOB="$here/database.sh"

lockyard pool apply "$here/pools.yaml"
exec lockyard pool tend scratch-databases --workers 3 "$@" \
    --create '"$DATABASE_JOB" create' \
    --check '"$DATABASE_JOB" check' \
    --clean '"$DATABASE_JOB" clean' \
    --destroy '"$DATABASE_JOB" destroy'
