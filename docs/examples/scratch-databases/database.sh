#!/bin/sh
# Does one job on the database behind $LOCKYARD_RESOURCE. Any job can be done again after it was
# cut short, because its tender may die at any moment.
set -eu

sql() {
    "${MYSQL:-mysql}" --defaults-file="${MYSQL_OPTIONS:?must name an option file}" "$@"
}

# Derived from the resource's name, so that destroy finds what an unfinished create left.
database=scratch_$(printf %s "$LOCKYARD_RESOURCE" | sha256sum | cut -c1-16)

case $1 in
create | clean)
    sql -e "DROP DATABASE IF EXISTS $database; CREATE DATABASE $database"
    sql "$database" <"$(dirname "$0")/schema.sql"
    if [ "$1" = create ]; then echo "$database"; fi
    ;;
check)
    sql "$database" -e "SELECT 1 FROM orders LIMIT 0"
    ;;
destroy)
    sql -e "DROP DATABASE IF EXISTS $database"
    ;;
esac
