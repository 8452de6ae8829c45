#!/usr/bin/env bash
# Makes a cluster's authority, a certificate and a key for each role, and Dask's settings for them.
# Files that are already there are kept, so delete a role's certificate to renew it.
set -euo pipefail

if [[ $# != 1 || $1 == -* ]]; then
  echo "usage: [DAYS=730] $0 FOLDER" >&2
  exit 2
fi
umask 077
mkdir -p "$1"
cd "$1"

new_certificate() { # NAME DAYS OPTION...
  local said
  if ! said=$(openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
    -nodes -subj "/CN=distrf $1" -keyout "$1.key" -out "$1.pem" -days "$2" "${@:3}" 2>&1); then
    echo "$said" >&2
    exit 1
  fi
  chmod 644 "$1.pem"
}

[[ -e ca.pem ]] || new_certificate ca 3650 \
  -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign

for role in scheduler worker client; do
  # Dask checks who signed a certificate, not whose name is in it.
  [[ -e $role.pem ]] || new_certificate "$role" "${DAYS:-730}" -CA ca.pem -CAkey ca.key \
    -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth
  here=${PWD//\'/\'\'}
  cat >"$role.yaml" <<YAML
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: '$here/ca.pem'
      $role:
        cert: '$here/$role.pem'
        key: '$here/$role.key'
YAML
done

echo "Give each host ca.pem and its role's .pem, .key and .yaml, from $PWD. Keep ca.key to yourself."
