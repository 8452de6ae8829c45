#!/usr/bin/env bash
# Makes a cluster's authority, a certificate and a key for each role, and Dask's settings for them.
# Each USER gets a client's certificate in that name, which then owns the jobs that it submits.
# Files that are already there are kept, so delete a role's certificate to renew it.
set -euo pipefail

if [[ $# == 0 || $1 == -* ]]; then
  echo "usage: [DAYS=730] $0 FOLDER [USER...]" >&2
  exit 2
fi
for user in "${@:2}"; do
  if [[ ! $user =~ ^[A-Za-z0-9_][A-Za-z0-9_.@-]*$ ]]; then
    echo "error: A user's name may have only letters, digits and _ . @ -, unlike: $user" >&2
    exit 2
  fi
done
umask 077
mkdir -p "$1"
cd "$1"

new_certificate() { # FILE NAME DAYS OPTION...
  local said
  if ! said=$(openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
    -nodes -subj "/CN=$2" -keyout "$1.key" -out "$1.pem" -days "$3" "${@:4}" 2>&1); then
    echo "$said" >&2
    exit 1
  fi
  chmod 644 "$1.pem"
}

[[ -e ca.pem ]] || new_certificate ca "distrf ca" 3650 \
  -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign

equip() { # FILE NAME ROLE
  # Dask checks who signed a certificate, not whose name is in it.
  [[ -e $1.pem ]] || new_certificate "$1" "$2" "${DAYS:-730}" -CA ca.pem -CAkey ca.key \
    -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth
  local here=${PWD//\'/\'\'}
  cat >"$1.yaml" <<YAML
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: '$here/ca.pem'
      $3:
        cert: '$here/$1.pem'
        key: '$here/$1.key'
YAML
}

for role in scheduler worker client; do
  equip "$role" "distrf $role" "$role"
done
for user in "${@:2}"; do
  equip "client-$user" "$user" client
done

echo "Give each host ca.pem and its role's .pem, .key and .yaml, from $PWD. Keep ca.key to yourself."
