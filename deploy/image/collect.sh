#!/bin/sh
# Fills a folder with all that the image holds: the binary under both its names, its libraries and the certificate
# authorities.
# Usage: collect.sh BINARY FOLDER
set -eu

install -D -m 755 "$1" "$2/usr/local/bin/poolkeeper"
ln -sf poolkeeper "$2/usr/local/bin/cloud-controller-manager"
install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$2/etc/ssl/certs/ca-certificates.crt"
libraries=$(ldd "$1")
for library in $(echo "$libraries" | grep -o '/[^ ]*'); do
    install -D -m 755 "$library" "$2$library"
done
