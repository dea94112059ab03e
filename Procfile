worker: lanework worker
scheduler: lanework scheduler
web: lanework web --host 0.0.0.0 --port $PORT
