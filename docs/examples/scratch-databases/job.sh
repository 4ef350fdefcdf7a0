#!/bin/sh
# Stands for a test suite: it fails unless it has a fresh database to itself.
set -eu
exec lockyard pool run scratch-databases --on-success dirty -- sh -c '
    "${MYSQL:-mysql}" --defaults-file="$MYSQL_OPTIONS" --skip-column-names "$LOCKYARD_PAYLOAD" \
        -e "INSERT INTO orders VALUES (1, USER()); SELECT DATABASE()"
'
