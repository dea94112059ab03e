# From the project's root: docker build -f deploy/docker/Dockerfile -t lanework-app .
FROM python:3.13-slim

ENV PYTHONUNBUFFERED=1
WORKDIR /app
COPY . .
RUN pip install --no-cache-dir -r requirements.txt \
    && useradd --uid 10001 --no-create-home lanework

USER 10001
# No shell stands in between, so SIGTERM reaches Lanework.
CMD ["lanework", "worker"]
