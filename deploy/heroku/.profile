# Heroku runs this as each dyno starts. Its Redis has a self-signed certificate, and it changes REDIS_URL
# now and then, so a copy of that URL in a config var would go stale.
export LANEWORK_REDIS_URL="${LANEWORK_REDIS_URL:-$REDIS_URL?ssl_cert_reqs=none}"
